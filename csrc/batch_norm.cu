// The backward pass of BatchNorm and LeakyReLU over a slab: one kernel sums, the other applies.
// Both are bound by memory, so a thread keeps several 16-byte loads in flight.
#include "common.cuh"

namespace abg {
namespace {

constexpr int kInFlight = 4;

template <class T>
__device__ int first_channel() {
  return (blockIdx.y * kLanes + threadIdx.x) * Pack<T>::kSize;
}

// Calls visit(offset, z, activations, u) for this thread's channels in each of its rows of the block.
template <class T, bool kPerPair, class Visit>
__device__ void for_each_row(const NormArgs& args, Visit visit) {
  constexpr int n = Pack<T>::kSize;
  const int h = first_channel<T>();
  float scale[n], shift[n];
#pragma unroll
  for (int k = 0; k < n; ++k) scale[k] = args.affine[h + k], shift[k] = args.affine[args.channels + h + k];

  const int64_t begin = int64_t(blockIdx.x) * kSumRows;
  const int64_t end = begin + kSumRows < args.pairs ? begin + kSumRows : args.pairs;
  for (int64_t first = begin + threadIdx.y; first < end; first += kWarps * kInFlight) {
    Pack<T> stored[kInFlight], grads[kInFlight];
    float pair_grads[kInFlight];
#pragma unroll
    for (int r = 0; r < kInFlight; ++r) {
      const int64_t row = first + r * kWarps < end ? first + r * kWarps : first;
      stored[r] = Pack<T>::load(args.z, row * args.channels + h);
      if constexpr (kPerPair) {
        pair_grads[r] = static_cast<const float*>(args.grad)[row];
      } else {
        grads[r] = Pack<T>::load(args.grad, row * args.channels + h);
      }
    }
#pragma unroll
    for (int r = 0; r < kInFlight; ++r) {
      if (first + r * kWarps >= end) break;
      float z[n], a[n], u[n];
#pragma unroll
      for (int k = 0; k < n; ++k) {
        z[k] = float(stored[r].at[k]);
        const float slope = leaky_slope(z[k], scale[k], shift[k]);
        a[k] = fmaf(z[k], scale[k], shift[k]) * slope;
        u[k] = (kPerPair ? pair_grads[r] : float(grads[r].at[k])) * slope;
      }
      visit((first + r * kWarps) * args.channels + h, z, a, u);
    }
  }
}

template <class T, bool kPerPair>
__global__ __launch_bounds__(kThreads) void norm_sums_kernel(NormArgs args, float* sums, void* active) {
  constexpr int n = Pack<T>::kSize;
  const int h = first_channel<T>();
  float own[2][n] = {};
  if (h < args.channels) {
    for_each_row<T, kPerPair>(args, [&](int64_t offset, const float* z, const float* a, const float* u) {
      Pack<T> rounded;
#pragma unroll
      for (int k = 0; k < n; ++k) {
        own[0][k] += u[k], own[1][k] += u[k] * z[k];
        rounded.at[k] = T(a[k]);
      }
      if (active) rounded.store(active, offset);
    });
  }

  __shared__ float by_warp[kWarps][2 * n][kLanes];
#pragma unroll
  for (int e = 0; e < 2 * n; ++e) by_warp[threadIdx.y][e][threadIdx.x] = own[e / n][e % n];
  __syncthreads();
  for (int e = threadIdx.y; e < 2 * n && h < args.channels; e += kWarps) {
    float total = 0;
    for (int warp = 0; warp < kWarps; ++warp) total += by_warp[warp][e][threadIdx.x];
    sums[(int64_t(blockIdx.x) * 2 + e / n) * args.channels + h + e % n] = total;
  }
}

template <class T, bool kPerPair>
__global__ __launch_bounds__(kThreads) void norm_grad_kernel(NormArgs args, const float* terms, void* out) {
  constexpr int n = Pack<T>::kSize;
  const int h = first_channel<T>();
  if (h >= args.channels) return;
  float term[3][n];
#pragma unroll
  for (int e = 0; e < 3 * n; ++e) term[e / n][e % n] = terms[e / n * args.channels + h + e % n];
  for_each_row<T, kPerPair>(args, [&](int64_t offset, const float* z, const float*, const float* u) {
    Pack<T> dz;
#pragma unroll
    for (int k = 0; k < n; ++k) dz.at[k] = T(term[0][k] * u[k] + (term[1][k] * z[k] + term[2][k]));
    dz.store(out, offset);
  });
}

template <class T>
dim3 grid_of(const NormArgs& args) {
  return dim3(ceil_div(args.pairs, kSumRows), ceil_div(args.channels, kLanes * Pack<T>::kSize));
}

}  // namespace

cudaError_t norm_sums(NormArgs args, float* sums, void* active, cudaStream_t stream) {
  return with_type(args.type, [&](auto element) {
    using T = decltype(element);
    const auto kernel = args.per_pair ? norm_sums_kernel<T, true> : norm_sums_kernel<T, false>;
    return launch(kernel, grid_of<T>(args), dim3(kLanes, kWarps), 0, stream, args, sums, active);
  });
}

cudaError_t norm_grad(NormArgs args, const float* terms, void* out, cudaStream_t stream) {
  return with_type(args.type, [&](auto element) {
    using T = decltype(element);
    const auto kernel = args.per_pair ? norm_grad_kernel<T, true> : norm_grad_kernel<T, false>;
    return launch(kernel, grid_of<T>(args), dim3(kLanes, kWarps), 0, stream, args, terms, out);
  });
}

}  // namespace abg
