// The kernels of kernels.h: each joins a matrix (rows.h) to a pass (passes.h), through a product or not.
// ABG_KERNELS names the instruction set that this copy is compiled for.
#include "kernels.h"

#include "channels.h"
#include "inference.h"
#include "lookups/lookups.h"
#include "parts.h"
#include "passes.h"
#include "products.h"
#include "sparse/sparse.h"

namespace abg::cpu {
namespace {

template <class T>
Gaps<T> gaps_of(PairArgs args) {
  return {static_cast<const T*>(args.source), static_cast<const T*>(args.target), args.targets,
          args.features};
}

template <class T>
Activations<T> activations_of(NormArgs args) {
  return {{args.z, args.channels}, args.affine};
}

// The two ways in which rows reach a pass: as they are, or multiplied by a weight.
struct Directly {
  int columns;
  int64_t work() const { return columns * kSweepWork; }
  int64_t scratch() const { return 0; }
  template <class Rows, class Pass>
  void operator()(Rows rows, Span span, uint32_t*, Pass pass) const {
    sweep(rows, columns, span.first, span.last, pass);
  }
};

template <class T>
struct Times {
  Packed weight;
  int64_t work() const { return int64_t(weight.columns) * weight.depth; }
  int64_t scratch() const { return multiply_scratch<T>(weight.depth); }
  template <class Rows, class Pass>
  void operator()(Rows rows, Span span, uint32_t* scratch, Pass pass) const {
    multiply<T>(rows, weight, span.first, span.last, scratch, pass);
  }
};

// make_pass takes a thread's part of `sums`, which are [2, columns] or null.
template <class Rows, class Way, class MakePass>
void over_pairs(int threads, int64_t pairs, Rows rows, Way way, int columns, float* sums,
                MakePass make_pass) {
  divide_pairs(threads, pairs, kTileRows, way.work(), way.scratch(), columns, sums,
               [&](Span span, uint32_t* scratch, float* own) { way(rows, span, scratch, make_pass(own)); });
}

template <class T, class Rows, class Way>
void fill(int threads, int64_t pairs, Rows rows, Way way, int columns, Slab slab) {
  over_pairs(threads, pairs, rows, way, columns, slab.sums, [&](float* sums) {
    return Keep<T>{static_cast<const T*>(slab.centre), static_cast<T*>(slab.out), sums, columns};
  });
}

template <class T, Also kAlso, class Rows, class Way>
void sum_through_norm(int threads, NormArgs args, Rows rows, Way way, float* sums, void* out) {
  over_pairs(threads, args.pairs, rows, way, args.channels, sums, [&](float* own) {
    return NormSums<T, kAlso>{static_cast<const T*>(args.z), args.affine, static_cast<T*>(out), own,
                              args.channels};
  });
}

// Threads divide the sources, as in the passes before, unless those are few. The other side has partial sums.
template <class T, class Way>
void sum_by_sign(int threads, PairArgs args, Stored<T> rows, Way way, SideGrads out) {
  constexpr int kWindow = 16, kWindowPairs = 256;  // targets and pairs, at least
  const int64_t n = args.sources, m = args.targets, d = args.features;
  const bool by_targets = m >= n && (n < 16 * threads || m > 8 * n);
  const int64_t divided = by_targets ? m : n;
  const int parts = parts_for(threads, n * m * way.work(), divided);
  const PerPart<uint32_t> scratch(parts, way.scratch());
  const Sums partial(parts, (by_targets ? n : m) * d, by_targets ? out.ds : out.dt);
  each_part(parts, [&](int part) {
    const Span own = share(divided, part, parts);
    const Span i = by_targets ? Span{0, n} : own, j = by_targets ? own : Span{0, m};
    zeroed((by_targets ? out.dt : out.ds) + own.first * d, (own.last - own.first) * d);
    float* ds = by_targets ? partial.from_zero(part) : out.ds;
    float* dt = by_targets ? out.dt : partial.from_zero(part);
    // A narrow window of targets at a time, whose rows of t and dt then stay in cache.
    const int64_t sources = i.last - i.first, step = most(kWindow, ceil_div(kWindowPairs, sources));
    for (int64_t first = j.first; first < j.last; first += step) {
      const int width = least(step, j.last - first);
      const float* source = static_cast<const float*>(args.source) + i.first * d;
      const float* target = static_cast<const float*>(args.target) + first * d;
      const Window<T> window{rows.from(i.first * m + first), width, args.targets};
      way(window, Span{0, sources * width}, scratch[part],
          BySign{source, target, ds + i.first * d, dt + first * d, width, d});
    }
  });
  partial.add_up();
}

// dw [rows, columns] = dzᵀ right.
template <class T, class Right>
void sum_over_pairs(int threads, int64_t pairs, const void* dz, int rows, Right right, int columns,
                    float* dw) {
  const int64_t size = int64_t(rows) * columns;
  const Grid grid =
      grid_for(threads, pairs, size, ceil_div(columns, kTileVectors * kMultiple), ceil_div(pairs, kChunk));
  const int groups = grid.groups, splits = grid.splits;
  const PerPart<uint32_t> scratch(groups * splits, outer_scratch(rows));
  const Sums partial(splits, size, dw);
  each_part(groups * splits, [&](int part) {
    const int group = part % groups, split = part / groups;
    outer_sum<T>(Stored<T>(dz, rows), rows, right, share(columns, group, groups, kMultiple),
                 share(pairs, split, splits, kChunk), scratch[part], partial[split], columns);
  });
  partial.add_up();
}

// ---- Between the passes

void recentre(int, Type type, void* z, int rows, int channels, void* centre) {
  with_type(type, [&](auto element) {
    using T = decltype(element);
    recentre_rows(static_cast<T*>(z), rows, channels, static_cast<T*>(centre));
  });
}

void settle(int, Type type, float* table, int channels, const float* moments, int64_t pairs, void* centre,
            float eps) {
  with_type(type, [&](auto element) {
    settle_table(Table(table, channels), channels, moments, pairs, static_cast<decltype(element)*>(centre),
                 eps);
  });
}

void rearrange(int threads, Type type, const float* x, Axis rows, Axis columns, bool back, void* out) {
  with_type(type, [&](auto element) {
    rearrange_matrix(threads, x, rows, columns, back, static_cast<decltype(element)*>(out));
  });
}

// ---- Sweeps

void fill_gaps(int threads, PairArgs args, void* gaps) {
  with_type(args.type, [&](auto element) {
    using T = decltype(element);
    fill<T>(threads, pairs_of(args), gaps_of<T>(args), Directly{args.features}, args.features,
            {nullptr, gaps, nullptr});
  });
}

void activate(int threads, NormArgs args, void* active) {
  with_type(args.type, [&](auto element) {
    using T = decltype(element);
    fill<T>(threads, args.pairs, activations_of<T>(args), Directly{args.channels}, args.channels,
            {nullptr, active, nullptr});
  });
}

void keep(int threads, Type type, const void* product, int64_t pairs, int columns, Slab slab) {
  with_type(type, [&](auto element) {
    using T = decltype(element);
    fill<T>(threads, pairs, Stored<T>(product, columns), Directly{columns}, columns, slab);
  });
}

void score(int threads, NormArgs args, const float* weight, float* out) {
  with_type(args.type, [&](auto element) {
    const int channels = args.channels,
              parts = parts_for(threads, args.pairs * channels * kSweepWork, args.pairs);
    each_part(parts, [&](int part) {
      const Span span = share(args.pairs, part, parts);
      auto active = activations_of<decltype(element)>(args).from(span.first);
      for (int64_t p = span.first; p < span.last; ++p, active.next()) {
        Floats sum{};
        for (int column = 0; column < channels; column += kLanes)
          sum += active(column) * load(weight + column);
        out[p] = sum_lanes(sum);
      }
    });
  });
}

// Calls kernel(element, rows) with the gradient in whichever form it has.
template <class Kernel>
void with_grad(NormArgs args, Kernel kernel) {
  with_type(args.type, [&](auto element) {
    if (args.per_pair) return kernel(element, PerPair{static_cast<const float*>(args.grad)});
    kernel(element, Stored<decltype(element)>(args.grad, args.channels));
  });
}

void norm_sums(int threads, NormArgs args, float* sums, void* active) {
  with_grad(args, [&](auto element, auto grad) {
    using T = decltype(element);
    const Directly way{args.channels};
    if (active) return sum_through_norm<T, Also::kActivations>(threads, args, grad, way, sums, active);
    sum_through_norm<T, Also::kNothing>(threads, args, grad, way, sums, nullptr);
  });
}

void norm_grad(int threads, NormArgs args, const float* terms, void* out) {
  with_grad(args, [&](auto element, auto grad) {
    using T = decltype(element);
    const NormGrad<T> pass{static_cast<const T*>(args.z), args.affine, terms, static_cast<T*>(out),
                           args.channels};
    over_pairs(threads, args.pairs, grad, Directly{args.channels}, args.channels, nullptr,
               [&](float*) { return pass; });
  });
}

void reduce_by_sign(int threads, PairArgs args, const void* dx, SideGrads out) {
  with_type(args.type, [&](auto element) {
    sum_by_sign(threads, args, Stored<decltype(element)>(dx, args.features), Directly{args.features}, out);
  });
}

// ---- Products

void pack(int threads, Type type, const void* weight, bool transposed, int columns, int depth, void* words) {
  with_type(type, [&](auto element) {
    pack_weight(threads, static_cast<const decltype(element)*>(weight), transposed, columns, depth,
                panel_columns, static_cast<uint32_t*>(words));
  });
}

void linear(int threads, Type type, const void* x, int64_t pairs, Packed weight, Slab slab) {
  with_type(type, [&](auto element) {
    using T = decltype(element);
    fill<T>(threads, pairs, Stored<T>(x, weight.depth), Times<T>{weight}, weight.columns, slab);
  });
}

void project(int threads, PairArgs args, Packed weight, Slab slab) {
  with_type(args.type, [&](auto element) {
    using T = decltype(element);
    fill<T>(threads, pairs_of(args), gaps_of<T>(args), Times<T>{weight}, weight.columns, slab);
  });
}

void hidden(int threads, NormArgs args, Packed weight, Slab slab) {
  with_type(args.type, [&](auto element) {
    using T = decltype(element);
    fill<T>(threads, args.pairs, activations_of<T>(args), Times<T>{weight}, weight.columns, slab);
  });
}

void infer(int threads, PairArgs args, Layer one, Layer two, const float* score, float* out) {
  with_type(args.type, [&](auto element) {
    using T = decltype(element);
    const int64_t block = infer_rows<T>(one, two);
    infer_in_steps(threads, pairs_of(args), one, two, kAlone.rows / block * block, infer_scratch<T>(one, two),
                   [&](Span span, uint32_t* scratch) {
                     Gaps<T> gaps = gaps_of<T>(args).from(span.first);
                     for (int64_t p = span.first; p < span.last; p += block)
                       infer_block<T>(gaps, least(block, span.last - p), one, two, score, scratch, out + p);
                   });
  });
}

void carry_sums(int threads, NormArgs args, Packed weight, float* sums, void* carried) {
  with_type(args.type, [&](auto element) {
    using T = decltype(element);
    sum_through_norm<T, Also::kValues>(threads, args, Stored<T>(args.grad, weight.depth), Times<T>{weight},
                                       sums, carried);
  });
}

void hidden_weight_grad(int threads, NormArgs args, int rows, float* dw) {
  with_type(args.type, [&](auto element) {
    using T = decltype(element);
    sum_over_pairs<T>(threads, args.pairs, args.grad, rows, activations_of<T>(args), args.channels, dw);
  });
}

void weight_grad(int threads, PairArgs args, const void* dz, int rows, float* dw) {
  with_type(args.type, [&](auto element) {
    using T = decltype(element);
    sum_over_pairs<T>(threads, pairs_of(args), dz, rows, gaps_of<T>(args), args.features, dw);
  });
}

void input_grad(int threads, PairArgs args, const void* dz, Packed weight, SideGrads out) {
  with_type(args.type, [&](auto element) {
    using T = decltype(element);
    sum_by_sign(threads, args, Stored<T>(dz, weight.depth), Times<T>{weight}, out);
  });
}

}  // namespace

const Kernels ABG_KERNELS = {
    sizeof(Operand<BFloat16>::Element),
    kLookupTile,
    recentre,
    settle,
    norm_terms,
    track,
    rearrange,
    fill_gaps,
    activate,
    keep,
    score,
    norm_sums,
    norm_grad,
    reduce_by_sign,
    pack,
    linear,
    project,
    hidden,
    infer,
    carry_sums,
    hidden_weight_grad,
    weight_grad,
    input_grad,
    look_up_grads,
    pack_sparse,
    project_sparse,
    infer_sparse,
    weight_grad_sparse,
};

}  // namespace abg::cpu
