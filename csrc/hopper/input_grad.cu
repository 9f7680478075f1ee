// c = sign(s[i, d] - t[j, d]) sum_h dZ[i, j, h] W[d, h], then ds = sum_j c and dt = -sum_i c.
//
// A block owns kInputTile features by kTargetTile target rows, and walks a range of source rows four
// at a time. Pairs lie along the accumulator's columns, so both sums stay almost wholly in a thread.
#include "pipeline.cuh"

namespace abg {
namespace {

static_assert(kInputTile == 128 && kTargetTile == 64, "the register layout below assumes these");
constexpr int kWeightBytes = 2 * kBoxBytes;
using InputRing = Ring<4, kWeightBytes + 4 * kBoxBytes>;

template <class T>
__global__ __launch_bounds__(kHopperThreads,
                             1) void input_grad_kernel(const __grid_constant__ CUtensorMap dz,
                                                       const __grid_constant__ CUtensorMap weight,
                                                       const float* s, const float* t, float* ds, float* dt,
                                                       int N, int M, int D, int H) {
  InputRing ring;
  const int d0 = blockIdx.x * kInputTile, j0 = blockIdx.y * kTargetTile, groups = (N + 3) / 4;
  const int first = 4 * split_at(groups, blockIdx.z, gridDim.z),
            last = 4 * split_at(groups, blockIdx.z + 1, gridDim.z);
  if (threadIdx.x >= kConsumers) {
    ptx::release_registers<24>();
    if (threadIdx.x == kConsumers) {
      for (int i0 = first; i0 < last; i0 += 4) {
        for (int h = 0; h < H; h += kBoxWidth, ring.advance()) {
          ring.claim();
          ring.load(weight, 0, h, d0, 0);
          ring.load(dz, kWeightBytes, h, j0, i0);
        }
      }
    }
  } else {
    ptx::claim_registers<240>();
    const int d = d0 + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, quad = threadIdx.x % 4;
    const auto target_row = [&](int e) { return j0 + e / 4 * 8 + quad * 2 + e % 2; };
    const auto feature = [&](int e) { return d + e / 2 % 2 * 8; };
    float target[32], target_sum[32] = {}, c[128] = {};
#pragma unroll
    for (int e = 0; e < 32; ++e)
      target[e] = t[int64_t(min(target_row(e), M - 1)) * D + min(feature(e), D - 1)];
    for (int i0 = first; i0 < last; i0 += 4) {
      float source[4][2];
#pragma unroll
      for (int e = 0; e < 8; ++e)
        source[e / 2][e % 2] = s[int64_t(min(i0 + e / 2, N - 1)) * D + min(d + e % 2 * 8, D - 1)];

      multiply_from_ring<T>(c, ring, H);

      // Apply the signs and sum. Rows past N or M met zeros in dZ.
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float source_sum[2] = {};
#pragma unroll
        for (int e = 0; e < 32; ++e) {
          const float sign = sign_of_gap(source[i][e / 2 % 2], target[e]);
          source_sum[e / 2 % 2] += sign * c[i * 32 + e];
          target_sum[e] -= sign * c[i * 32 + e];
        }
#pragma unroll
        for (int r = 0; r < 2; ++r) {
          source_sum[r] += __shfl_xor_sync(~0u, source_sum[r], 1);
          source_sum[r] += __shfl_xor_sync(~0u, source_sum[r], 2);
          if (quad == r && i0 + i < N && d + r * 8 < D)
            ds[(int64_t(blockIdx.y) * N + i0 + i) * D + d + r * 8] = source_sum[r];
        }
      }
    }
#pragma unroll
    for (int e = 0; e < 32; ++e)
      if (target_row(e) < M && feature(e) < D)
        dt[(int64_t(blockIdx.z) * M + target_row(e)) * D + feature(e)] = target_sum[e];
  }
}

}  // namespace

cudaError_t hopper_input_grad(PairArgs args, const void* dz, const void* weight, int channels, InputGrads out,
                              cudaStream_t stream) {
  CUtensorMap dz_map, weight_map;
  if (!describe_boxes(dz_map, args.type, dz, channels, args.targets, args.sources, kTargetTile, 4) ||
      !describe_boxes(weight_map, args.type, weight, channels, args.features, 1, kInputTile, 1))
    return cudaErrorInvalidValue;
  return with_half_type(args.type, [&](auto element) {
    const dim3 grid(ceil_div(args.features, kInputTile), ceil_div(args.targets, kTargetTile), out.splits);
    return launch(input_grad_kernel<decltype(element)>, grid, dim3(kHopperThreads), InputRing::kSharedBytes,
                  stream, dz_map, weight_map, static_cast<const float*>(args.source),
                  static_cast<const float*>(args.target), out.ds, out.dt, args.sources, args.targets,
                  args.features, channels);
  });
}

}  // namespace abg
