// abg_fast._C: the launchers of launches.h, each on a `device` and a `stream`.
#include <stdexcept>
#include <string>

#include "fields.h"
#include "launches.h"

namespace abg {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

template <class Launcher>
void define_launcher(pybind11::module_& module, const char* name, Launcher launcher) {
  define(module, name, [launcher](Fields f) {
    check(cudaSetDevice(f["device"]));  // the runtime linked in here is not PyTorch's
    check(launcher(f, f["stream"]));
  });
}

HiddenArgs hidden_args(Fields f) {
  return {f["type"], f["dz2"], f["z1"], f["affine"], f["pairs"], f["channels1"], f["channels2"]};
}

InputGrads input_grads(Fields f) { return {f["ds"], f["dt"], f["splits"]}; }

EdgeArgs edge_args(Fields f) { return {f["grad"], f["edges"], f["rows"], f["columns"]}; }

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
  define_launcher(m, "norm_sums", [](Fields f, cudaStream_t stream) {
    return norm_sums(norm_args(f), f["sums"], f["active"], stream);
  });
  define_launcher(m, "norm_grad", [](Fields f, cudaStream_t stream) {
    return norm_grad(norm_args(f), f["terms"], f["out"], stream);
  });
  define_launcher(m, "hopper_hidden_sums", [](Fields f, cudaStream_t stream) {
    return hopper_hidden_sums(hidden_args(f), f["sums"], f["splits"], stream);
  });
  define_launcher(m, "hopper_hidden_grad", [](Fields f, cudaStream_t stream) {
    return hopper_hidden_grad(hidden_args(f), f["weight"], f["terms"], f["out"], f["splits"], stream);
  });
  define_launcher(m, "fill_gaps",
                  [](Fields f, cudaStream_t stream) { return fill_gaps(pair_args(f), f["gaps"], stream); });
  define_launcher(m, "reduce_by_sign", [](Fields f, cudaStream_t stream) {
    return reduce_by_sign(pair_args(f), f["dx"], input_grads(f), stream);
  });
  define_launcher(m, "hopper_weight_grad", [](Fields f, cudaStream_t stream) {
    return hopper_weight_grad(pair_args(f), f["dz"], f["channels"], f["dw"], f["splits"], stream);
  });
  define_launcher(m, "hopper_input_grad", [](Fields f, cudaStream_t stream) {
    return hopper_input_grad(pair_args(f), f["dz"], f["weight"], f["channels"], input_grads(f), stream);
  });
  define_launcher(m, "row_sums",
                  [](Fields f, cudaStream_t stream) { return row_sums(edge_args(f), f["p"], stream); });
  define_launcher(m, "column_sums", [](Fields f, cudaStream_t stream) {
    return column_sums(edge_args(f), f["p"], f["q"], stream);
  });
  define_launcher(m, "logit_grad", [](Fields f, cudaStream_t stream) {
    return logit_grad(edge_args(f), f["logits"], f["normalizers"], f["p"], f["q"], f["out"], stream);
  });
}

}  // namespace abg
