// abg_fast._cpu: the kernels of kernels.h, each in an instruction `set` and on a number of `threads`.
#include <pybind11/stl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <atomic>
#include <new>
#include <string>
#include <vector>

#include "../fields.h"
#include "kernels.h"

namespace abg::cpu {
namespace {

// The GOMP_parallel of the OpenMP runtime that PyTorch has loaded: GCC's, LLVM's and Intel's all have it.
// Linking one of our own could start a second pool, whose threads would fight PyTorch's for the cores.
using Parallel = void (*)(void (*work)(void*), void* data, unsigned threads, unsigned flags);
std::atomic<Parallel> parallel{nullptr};

struct InstructionSet {
  const char* name;
  const Kernels* kernels;
};

// Those that this processor can run, best first.
std::vector<InstructionSet> find_sets() {
  std::vector<InstructionSet> sets;
#if defined(__x86_64__)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512vl");
  if (has_avx512 && __builtin_cpu_supports("avx512bf16")) sets.push_back({"avx512_bf16", &avx512_bf16});
  if (has_avx512) sets.push_back({"avx512", &avx512});
  if (has_avx2) sets.push_back({"avx2", &avx2});
  sets.push_back({"sse2", &baseline});
#elif defined(__aarch64__)
  sets.push_back({"neon", &baseline});
#else
  sets.push_back({"generic", &baseline});
#endif
  return sets;
}

const std::vector<InstructionSet> kSets = find_sets();

// `arguments` turns the fields into those of the kernel, which then runs without the interpreter's lock.
template <class... Args, class Arguments>
void define_kernel(pybind11::module_& module, const char* name, void (*Kernels::*kernel)(int, Args...),
                   Arguments arguments) {
  define(module, name, [=](Fields f) {
    const auto run = kSets.at(f["set"]).kernels->*kernel;
    if (!run) throw pybind11::value_error(std::string(name) + " is not in this instruction set");
    const int threads = f["threads"];
    const std::tuple<Args...> given = arguments(f);
    const pybind11::gil_scoped_release released;
    std::apply([&](Args... args) { run(threads, args...); }, given);
  });
}

Packed packed(Fields f) { return {f["weight"], f["columns"], f["depth"]}; }
Slab slab(Fields f) { return {f["centre"], f["out"], f["sums"]}; }
SideGrads side_grads(Fields f) { return {f["ds"], f["dt"]}; }

// A slab is written once, so faulting it in by small pages would cost as much as a pass.
void prefer_huge_pages(uintptr_t address, size_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kHuge = 2 << 20;
  const uintptr_t first = (address + kHuge - 1) / kHuge * kHuge, last = (address + bytes) / kHuge * kHuge;
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

}  // namespace

void run_parts(int parts, void (*task)(const void*, int), const void* context) {
  std::atomic<int> next{0};
  auto work = [&] {
    for (int part = next++; part < parts; part = next++) task(context, part);
  };
  const Parallel run = parallel;
  if (!run) return work();
  // 0 asks for this thread's usual team: one of another size would make the runtime stop and start threads.
  run([](void* data) { (*static_cast<decltype(work)*>(data))(); }, &work, 0, 0);
}

void* allocate(size_t bytes) {
  void* memory = nullptr;
  if (bytes && posix_memalign(&memory, 64, bytes)) throw std::bad_alloc();
  return memory;
}

void refuse_width() { throw pybind11::value_error("the widths of the edge network's layers do not match"); }

PYBIND11_MODULE(_cpu, m) {
  using std::tuple;
  m.attr("INTERFACE_VERSION") = kInterfaceVersion;
  std::vector<const char*> names;
  for (const auto& set : kSets) names.push_back(set.name);
  m.attr("INSTRUCTION_SETS") = names;

  m.def("use_threads_of", [](uintptr_t address) { parallel = reinterpret_cast<Parallel>(address); });
  m.def("prefer_huge_pages", prefer_huge_pages);
  m.def("packed_bytes", [](int set) { return kSets.at(set).kernels->packed_bytes; });
  m.def("lookup_tile", [](int set) {
    const Tile tile = kSets.at(set).kernels->lookup_tile;
    return tuple(tile.channels, tile.features);
  });

  define_kernel(m, "recentre", &Kernels::recentre,
                [](Fields f) { return tuple(f["type"], f["z"], f["rows"], f["channels"], f["centre"]); });
  define_kernel(m, "settle", &Kernels::settle, [](Fields f) {
    return tuple(f["type"], f["table"], f["channels"], f["moments"], f["pairs"], f["centre"], f.real("eps"));
  });
  define_kernel(m, "norm_terms", &Kernels::norm_terms, [](Fields f) {
    return tuple(f["table"], f["channels"], f["pairs"], f["scored"], f["sums"], f["terms"]);
  });
  define_kernel(m, "track", &Kernels::track, [](Fields f) {
    const Moments running{f["running_mean"], f["running_var"]}, batch{f["mean"], f["var"]};
    return tuple(running, batch, Axis{f["kept"], f["count"], f["channels"], f["count"]}, f["pairs"],
                 f.real("momentum"));
  });
  define_kernel(m, "rearrange", &Kernels::rearrange, [](Fields f) {
    const Axis rows{f["rows"], f["row_count"], f["whole_rows"], f["compact_rows"]};
    const Axis columns{f["columns"], f["column_count"], f["whole_columns"], f["compact_columns"]};
    return tuple(f["type"], f["x"], rows, columns, f["back"], f["out"]);
  });

  define_kernel(m, "fill_gaps", &Kernels::fill_gaps, [](Fields f) { return tuple(pair_args(f), f["gaps"]); });
  define_kernel(m, "activate", &Kernels::activate, [](Fields f) { return tuple(norm_args(f), f["active"]); });
  define_kernel(m, "keep", &Kernels::keep,
                [](Fields f) { return tuple(f["type"], f["product"], f["pairs"], f["columns"], slab(f)); });
  define_kernel(m, "score", &Kernels::score,
                [](Fields f) { return tuple(norm_args(f), f["weight"], f["out"]); });
  define_kernel(m, "norm_sums", &Kernels::norm_sums,
                [](Fields f) { return tuple(norm_args(f), f["sums"], f["active"]); });
  define_kernel(m, "norm_grad", &Kernels::norm_grad,
                [](Fields f) { return tuple(norm_args(f), f["terms"], f["out"]); });
  define_kernel(m, "reduce_by_sign", &Kernels::reduce_by_sign,
                [](Fields f) { return tuple(pair_args(f), f["dx"], side_grads(f)); });

  const auto packing = [](Fields f) {
    return tuple(f["type"], f["weight"], f["transposed"], f["columns"], f["depth"], f["out"]);
  };
  const auto projecting = [](Fields f) { return tuple(pair_args(f), packed(f), slab(f)); };
  const auto inferring = [](Fields f) {
    const Layer one{{f["weight1"], f["channels1"], f["features"]}, f["centre1"], f["affine1"]};
    const Layer two{{f["weight2"], f["channels2"], f["channels1"]}, f["centre2"], f["affine2"]};
    return tuple(pair_args(f), one, two, f["score"], f["out"]);
  };
  const auto summing = [](Fields f) { return tuple(pair_args(f), f["dz"], f["rows"], f["dw"]); };
  define_kernel(m, "pack", &Kernels::pack, packing);
  define_kernel(m, "pack_sparse", &Kernels::pack_sparse, packing);
  define_kernel(m, "project", &Kernels::project, projecting);
  define_kernel(m, "project_sparse", &Kernels::project_sparse, projecting);
  define_kernel(m, "infer", &Kernels::infer, inferring);
  define_kernel(m, "infer_sparse", &Kernels::infer_sparse, inferring);
  define_kernel(m, "weight_grad", &Kernels::weight_grad, summing);
  define_kernel(m, "weight_grad_sparse", &Kernels::weight_grad_sparse, summing);
  define_kernel(m, "linear", &Kernels::linear,
                [](Fields f) { return tuple(f["type"], f["x"], f["pairs"], packed(f), slab(f)); });
  define_kernel(m, "hidden", &Kernels::hidden,
                [](Fields f) { return tuple(norm_args(f), packed(f), slab(f)); });
  define_kernel(m, "carry_sums", &Kernels::carry_sums,
                [](Fields f) { return tuple(norm_args(f), packed(f), f["sums"], f["carried"]); });
  define_kernel(m, "hidden_weight_grad", &Kernels::hidden_weight_grad,
                [](Fields f) { return tuple(norm_args(f), f["rows"], f["dw"]); });
  define_kernel(m, "input_grad", &Kernels::input_grad,
                [](Fields f) { return tuple(pair_args(f), f["dz"], packed(f), side_grads(f)); });
  define_kernel(m, "look_up_grads", &Kernels::look_up_grads, [](Fields f) {
    return tuple(pair_args(f), f["dz"], f["weight"], f["rows"], side_grads(f), f["dw"]);
  });
}

}  // namespace abg::cpu
