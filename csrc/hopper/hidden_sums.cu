// G0[h, k] = sum_p slope[p, h] dZ2[p, k] and G1[h, k] = sum_p slope[p, h] Z1[p, h] dZ2[p, k], where slope
// is LeakyReLU's at BatchNorm(Z1). dW2 and both sums of BatchNorm's backward are small combinations of
// the two, so neither the activations nor their gradient is ever written to memory.
//
// A block owns kChannelTile channels of each layer, and a range of pairs.
#include "pipeline.cuh"

namespace abg {
namespace {

static_assert(kChannelTile == 2 * kBoxWidth, "each warpgroup takes one box of Z1");
constexpr int kGradBytes = 2 * kBoxBytes;
using SumsRing = Ring<6, kGradBytes + 2 * kBoxBytes>;

template <class T>
__global__ __launch_bounds__(kHopperThreads,
                             1) void hidden_sums_kernel(const __grid_constant__ CUtensorMap dz,
                                                        const __grid_constant__ CUtensorMap z,
                                                        const float* affine, float* sums, int P, int H,
                                                        int K) {
  SumsRing ring;
  const int h0 = blockIdx.x * kChannelTile, k0 = blockIdx.y * kChannelTile, steps = ceil_div(P, 64);
  const int first = split_at(steps, blockIdx.z, gridDim.z), last = split_at(steps, blockIdx.z + 1, gridDim.z);
  if (threadIdx.x >= kConsumers) {
    ptx::release_registers<40>();
    if (threadIdx.x == kConsumers) {
      for (int step = first; step < last; ++step, ring.advance()) {
        ring.claim();
        for (int box = 0; box < 2; ++box) {
          ring.load(dz, box * kBoxBytes, k0 + box * kBoxWidth, step * 64, 0);
          ring.load(z, kGradBytes + box * kBoxBytes, h0 + box * kBoxWidth, step * 64, 0);
        }
      }
    }
  } else {
    ptx::claim_registers<232>();
    // An operand in registers may hold any rows, so a thread takes two adjacent channels.
    using Two = Pack<T, 2>;
    const int column = threadIdx.x / 4 * 2, quad = threadIdx.x % 4, h = h0 + column;
    const auto scale = Pack<float, 2>::load(affine, min(h, H - 2));
    const auto shift = Pack<float, 2>::load(affine, H + min(h, H - 2));
    float c[2][64] = {};
    for (int step = first; step < last; ++step, ring.advance()) {
      // Form slope and slope z, two pairs to a register. Pairs past P meet zeros in dZ2.
      ring.wait_full();
      const uint32_t box = ring.tile() + kGradBytes + column / kBoxWidth * kBoxBytes;
      uint32_t a[2][4][4];
#pragma unroll
      for (int group = 0; group < 8; ++group) {
        const Two even = read_box<Two>(box, group * 8 + quad * 2, column % kBoxWidth);
        const Two odd = read_box<Two>(box, group * 8 + quad * 2 + 1, column % kBoxWidth);
#pragma unroll
        for (int r = 0; r < 2; ++r) {
          const float z0 = float(even.at[r]), z1 = float(odd.at[r]);
          const float slope0 = leaky_slope(z0, scale.at[r], shift.at[r]);
          const float slope1 = leaky_slope(z1, scale.at[r], shift.at[r]);
          const int k = group / 2, e = group % 2 * 2 + r;
          a[0][k][e] = ptx::round_pair<T>(slope0, slope1);
          a[1][k][e] = ptx::round_pair<T>(slope0 * z0, slope1 * z1);
          ptx::pin(a[0][k][e]), ptx::pin(a[1][k][e]);
        }
      }
      multiply_from_registers<T>(c, a, ring.tile());
      ring.release(ring.stage);
    }
#pragma unroll
    for (int e = 0; e < 64; ++e) {
      const int m = e / 32, n = e % 32 * 2, k = k0 + n / 4 * 8 + quad * 2;
      if (h < H && k < K)
        Pack<float, 2>{{c[m][n], c[m][n + 1]}}.store(
            sums, ((int64_t(blockIdx.z) * 2 + m) * H + h + n / 2 % 2) * K + k);
    }
  }
}

}  // namespace

cudaError_t hopper_hidden_sums(HiddenArgs args, float* sums, int splits, cudaStream_t stream) {
  CUtensorMap dz_map, z_map;
  if (!describe_boxes(dz_map, args.type, args.dz2, args.channels2, args.pairs, 1, 64, 1) ||
      !describe_boxes(z_map, args.type, args.z1, args.channels1, args.pairs, 1, 64, 1))
    return cudaErrorInvalidValue;
  return with_half_type(args.type, [&](auto element) {
    const dim3 grid(ceil_div(args.channels1, kChannelTile), ceil_div(args.channels2, kChannelTile), splits);
    return launch(hidden_sums_kernel<decltype(element)>, grid, dim3(kHopperThreads), SumsRing::kSharedBytes,
                  stream, dz_map, z_map, args.affine, sums, args.pairs, args.channels1, args.channels2);
  });
}

}  // namespace abg
