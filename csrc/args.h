// The arguments that the CUDA and the CPU kernels have in common.
#pragma once

#include <cstdint>

namespace abg {

enum class Type { kFloat32, kFloat16, kBFloat16 };

// BatchNorm and LeakyReLU. In the backward pass, u = grad * leaky_relu'(z * scale + shift).
struct NormArgs {
  Type type;
  bool per_pair;  // grad is float [pairs] instead of T [pairs, channels]
  const void* grad;
  const void* z;        // T [pairs, channels]
  const float* affine;  // [2, channels]: scale, shift
  int64_t pairs;
  int channels;
};

// Every source row against every target row.
struct PairArgs {
  Type type;
  const void* source;  // [sources, features]
  const void* target;  // [targets, features]
  int sources, targets, features;
};

}  // namespace abg
