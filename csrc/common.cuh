// Vector accesses, type dispatch and launching.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "launches.h"

namespace abg {

// The plain kernels' blocks: each warp takes a row, and its lanes take neighbouring packs of it.
constexpr int kLanes = 32, kWarps = 8, kThreads = kLanes * kWarps;

// Values that move in one access, 16 bytes by default.
template <class T, int n = 16 / sizeof(T)>
struct alignas(n * sizeof(T)) Pack {
  static constexpr int kSize = n;
  T at[n];

  __device__ static Pack load(const void* array, int64_t offset) {
    return *reinterpret_cast<const Pack*>(static_cast<const T*>(array) + offset);
  }
  __device__ void store(void* array, int64_t offset) const {
    *reinterpret_cast<Pack*>(static_cast<T*>(array) + offset) = *this;
  }
};

__host__ __device__ constexpr int ceil_div(int64_t a, int b) { return int((a + b - 1) / b); }

// Where part `part` starts when `total` things are divided evenly into `parts`.
__device__ inline int split_at(int total, int part, int parts) { return int(int64_t(total) * part / parts); }

__device__ inline float sign_of_gap(float s, float t) { return float(s > t) - float(s < t); }

// LeakyReLU's slope at BatchNorm's output. Every kernel takes it from here, so all agree on its sign.
__device__ inline float leaky_slope(float z, float scale, float shift) {
  return fmaf(z, scale, shift) > 0 ? 1.0f : 0.01f;
}

// Calls `f` with a value of the element type.
template <class F>
cudaError_t with_half_type(Type type, F f) {
  if (type == Type::kFloat32) return cudaErrorInvalidValue;
  return type == Type::kFloat16 ? f(__half{}) : f(__nv_bfloat16{});
}

template <class F>
cudaError_t with_type(Type type, F f) {
  return type == Type::kFloat32 ? f(float{}) : with_half_type(type, f);
}

template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, int shared_bytes,
                   cudaStream_t stream, Arguments... arguments) {
  if (shared_bytes) {
    const cudaError_t status =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    if (status != cudaSuccess) return status;
  }
  const cudaLaunchConfig_t config{grid, block, size_t(shared_bytes), stream, nullptr, 0};
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace abg
