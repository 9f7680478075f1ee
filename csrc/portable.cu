// dW1, ds and dt on any GPU: two plain kernels that stand on either side of the vendor's product.
#include "common.cuh"

namespace abg {
namespace {

constexpr int kRowsPerWarp = kTargetTile / kWarps;

// gaps[i, j] = |s[i] - t[j]|. A block takes one source row and a tile of target rows.
template <class T>
__global__ __launch_bounds__(kThreads) void fill_gaps_kernel(PairArgs args, void* gaps) {
  const int tiles = ceil_div(args.targets, kTargetTile);
  const int i = blockIdx.x / tiles, j0 = blockIdx.x % tiles * kTargetTile + threadIdx.y;
  const int d = (blockIdx.y * kLanes + threadIdx.x) * Pack<T>::kSize;
  if (d >= args.features) return;
  const auto s = Pack<T>::load(args.source, int64_t(i) * args.features + d);
  Pack<T> t[kRowsPerWarp];
#pragma unroll
  for (int r = 0; r < kRowsPerWarp; ++r)
    t[r] = Pack<T>::load(args.target, int64_t(min(j0 + r * kWarps, args.targets - 1)) * args.features + d);
#pragma unroll
  for (int r = 0; r < kRowsPerWarp; ++r) {
    const int j = j0 + r * kWarps;
#pragma unroll
    for (int k = 0; k < Pack<T>::kSize; ++k) t[r].at[k] = T(fabsf(float(s.at[k]) - float(t[r].at[k])));
    if (j < args.targets) t[r].store(gaps, (int64_t(i) * args.targets + j) * args.features + d);
  }
}

// A block owns kInputTile features of kTargetTile target rows, and walks a range of source rows.
// dt stays in registers; ds is summed over the block's warps once a source row.
template <class T>
__global__ __launch_bounds__(kThreads) void reduce_by_sign_kernel(PairArgs args, const void* dx,
                                                                  InputGrads out) {
  constexpr int n = kInputTile / kLanes;
  using Floats = Pack<float, n>;
  const int D = args.features, M = args.targets;
  const int d0 = blockIdx.x * kInputTile, j0 = blockIdx.y * kTargetTile + threadIdx.y * kRowsPerWarp;
  const int own = d0 + threadIdx.x * n, d = min(own, D - n);  // idle lanes still reach the barriers
  Floats t[kRowsPerWarp], dt[kRowsPerWarp] = {};
#pragma unroll
  for (int r = 0; r < kRowsPerWarp; ++r)
    t[r] = Floats::load(args.target, int64_t(min(j0 + r, M - 1)) * D + d);

  __shared__ Floats by_warp[2][kWarps][kLanes];  // two, so that one barrier a row is enough
  const int last = split_at(args.sources, blockIdx.z + 1, gridDim.z);
  for (int i = split_at(args.sources, blockIdx.z, gridDim.z); i < last; ++i) {
    Pack<T, n> grads[kRowsPerWarp];
#pragma unroll
    for (int r = 0; r < kRowsPerWarp; ++r)
      grads[r] = Pack<T, n>::load(dx, (int64_t(i) * M + min(j0 + r, M - 1)) * D + d);
    const Floats s = Floats::load(args.source, int64_t(i) * D + d);
    Floats ds = {};
#pragma unroll
    for (int e = 0; e < kRowsPerWarp * n; ++e) {
      const int r = e / n, k = e % n;
      const float c = j0 + r < M ? sign_of_gap(s.at[k], t[r].at[k]) * float(grads[r].at[k]) : 0.0f;
      ds.at[k] += c, dt[r].at[k] -= c;
    }
    by_warp[i % 2][threadIdx.y][threadIdx.x] = ds;
    __syncthreads();
    const int feature = threadIdx.y * kLanes + threadIdx.x;
    if (feature < kInputTile && d0 + feature < D) {
      float total = 0;
      for (int warp = 0; warp < kWarps; ++warp) total += by_warp[i % 2][warp][feature / n].at[feature % n];
      out.ds[(int64_t(blockIdx.y) * args.sources + i) * D + d0 + feature] = total;
    }
  }
#pragma unroll
  for (int r = 0; r < kRowsPerWarp; ++r)
    if (own < D && j0 + r < M) dt[r].store(out.dt, (int64_t(blockIdx.z) * M + j0 + r) * D + d);
}

}  // namespace

cudaError_t fill_gaps(PairArgs args, void* gaps, cudaStream_t stream) {
  return with_type(args.type, [&](auto element) {
    using T = decltype(element);
    const dim3 grid(args.sources * ceil_div(args.targets, kTargetTile),
                    ceil_div(args.features, kLanes * Pack<T>::kSize));
    return launch(fill_gaps_kernel<T>, grid, dim3(kLanes, kWarps), 0, stream, args, gaps);
  });
}

cudaError_t reduce_by_sign(PairArgs args, const void* dx, InputGrads out, cudaStream_t stream) {
  return with_type(args.type, [&](auto element) {
    const dim3 grid(ceil_div(args.features, kInputTile), ceil_div(args.targets, kTargetTile), out.splits);
    return launch(reduce_by_sign_kernel<decltype(element)>, grid, dim3(kLanes, kWarps), 0, stream, args, dx,
                  out);
  });
}

}  // namespace abg
