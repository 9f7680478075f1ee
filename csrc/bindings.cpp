// abg_fast._C. It takes addresses and a stream rather than tensors, so it does not link libtorch and
// one build serves every version of PyTorch.
#include <pybind11/pybind11.h>

#include <stdexcept>
#include <string>
#include <tuple>

#include "launches.h"

namespace abg {
namespace {

using Address = uintptr_t;
using Place = std::tuple<int, Address>;  // device, stream
using Norm = std::tuple<int, bool, Address, Address, Address, int64_t, int>;
using Hidden = std::tuple<int, Address, Address, Address, int, int, int>;
using Pairs = std::tuple<int, Address, Address, int, int, int>;
using Grads = std::tuple<Address, Address, int>;
using Edges = std::tuple<Address, Address, int, int>;

void* any(Address address) { return reinterpret_cast<void*>(address); }
float* floats(Address address) { return reinterpret_cast<float*>(address); }

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

// The runtime linked in here is not PyTorch's, so it is told the device again.
cudaStream_t enter(const Place& place) {
  check(cudaSetDevice(std::get<0>(place)));
  return reinterpret_cast<cudaStream_t>(std::get<1>(place));
}

NormArgs unpack(const Norm& fields) {
  const auto [type, per_pair, grad, z, affine, pairs, channels] = fields;
  return {Type(type), per_pair, any(grad), any(z), floats(affine), pairs, channels};
}

HiddenArgs unpack(const Hidden& fields) {
  const auto [type, dz2, z1, affine, pairs, channels1, channels2] = fields;
  return {Type(type), any(dz2), any(z1), floats(affine), pairs, channels1, channels2};
}

PairArgs unpack(const Pairs& fields) {
  const auto [type, source, target, sources, targets, features] = fields;
  return {Type(type), any(source), any(target), sources, targets, features};
}

InputGrads unpack(const Grads& fields) {
  const auto [ds, dt, splits] = fields;
  return {floats(ds), floats(dt), splits};
}

EdgeArgs unpack(const Edges& fields) {
  const auto [grad, edges, rows, columns] = fields;
  return {floats(grad), floats(edges), rows, columns};
}

}  // namespace

PYBIND11_MODULE(_C, m) {
  m.attr("INTERFACE_VERSION") = kInterfaceVersion;
  m.attr("SUM_ROWS") = kSumRows;
  m.attr("TARGET_TILE") = kTargetTile;
  m.attr("INPUT_TILE") = kInputTile;
  m.attr("WEIGHT_TILE") = kWeightTile;
  m.attr("CHANNEL_TILE") = kChannelTile;
  m.attr("HIDDEN_TILE") = kHiddenTile;

  m.def("check_device", [](int device) { check(cudaSetDevice(device)); });
  m.def("norm_sums", [](Place place, Norm args, Address sums, Address active) {
    check(norm_sums(unpack(args), floats(sums), any(active), enter(place)));
  });
  m.def("norm_grad", [](Place place, Norm args, Address terms, Address out) {
    check(norm_grad(unpack(args), floats(terms), any(out), enter(place)));
  });
  m.def("hopper_hidden_sums", [](Place place, Hidden args, Address sums, int splits) {
    check(hopper_hidden_sums(unpack(args), floats(sums), splits, enter(place)));
  });
  m.def("hopper_hidden_grad",
        [](Place place, Hidden args, Address weight, Address terms, Address out, int splits) {
          check(hopper_hidden_grad(unpack(args), any(weight), floats(terms), any(out), splits, enter(place)));
        });
  m.def("fill_gaps", [](Place place, Pairs args, Address gaps) {
    check(fill_gaps(unpack(args), any(gaps), enter(place)));
  });
  m.def("reduce_by_sign", [](Place place, Pairs args, Address dx, Grads out) {
    check(reduce_by_sign(unpack(args), any(dx), unpack(out), enter(place)));
  });
  m.def("hopper_weight_grad", [](Place place, Pairs args, Address dz, int channels, Address dw, int splits) {
    check(hopper_weight_grad(unpack(args), any(dz), channels, floats(dw), splits, enter(place)));
  });
  m.def("hopper_input_grad",
        [](Place place, Pairs args, Address dz, Address weight, int channels, Grads out) {
          check(hopper_input_grad(unpack(args), any(dz), any(weight), channels, unpack(out), enter(place)));
        });
  m.def("row_sums",
        [](Place place, Edges args, Address p) { check(row_sums(unpack(args), floats(p), enter(place))); });
  m.def("column_sums", [](Place place, Edges args, Address p, Address q) {
    check(column_sums(unpack(args), floats(p), floats(q), enter(place)));
  });
  m.def("logit_grad",
        [](Place place, Edges args, Address logits, Address normalizers, Address p, Address q, Address out) {
          check(logit_grad(unpack(args), floats(logits), floats(normalizers), floats(p), floats(q),
                           floats(out), enter(place)));
        });
}

}  // namespace abg
