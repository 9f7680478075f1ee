// dZ1 = terms[0] slope (dZ2 W2) + terms[1] Z1 + terms[2]: the second layer's product, with the backward
// pass of LeakyReLU and BatchNorm as its epilogue.
//
// A block owns kHiddenTile channels, and walks over tiles of 128 pairs. Each tile's Z1 follows its
// operands through the ring, so it arrives while they are being multiplied.
#include "pipeline.cuh"

namespace abg {
namespace {

static_assert(kHiddenTile == kConsumers, "a thread fetches the coefficients of one channel");
constexpr int kPairTile = 128, kTallBoxBytes = 2 * kBoxBytes;
using GradRing = Ring<4, kTallBoxBytes + 4 * kBoxBytes>;

template <class T>
__global__ __launch_bounds__(kHopperThreads,
                             1) void hidden_grad_kernel(const __grid_constant__ CUtensorMap dz,
                                                        const __grid_constant__ CUtensorMap weight,
                                                        const __grid_constant__ CUtensorMap z,
                                                        const float* affine, const float* terms, T* out,
                                                        int P, int H, int K) {
  const int h0 = blockIdx.x * kHiddenTile;
  __shared__ Pack<float> coefficients[5][kHiddenTile / 4];  // scale, shift and the three terms
  if (threadIdx.x < kHiddenTile) {
    for (int row = 0; row < 5; ++row)
      coefficients[row][threadIdx.x / 4].at[threadIdx.x % 4] =
          (row < 2 ? affine + row * H : terms + (row - 2) * H)[min(h0 + int(threadIdx.x), H - 1)];
  }
  GradRing ring;  // its barrier publishes the coefficients too
  if (threadIdx.x >= kConsumers) {
    ptx::release_registers<40>();
    if (threadIdx.x == kConsumers) {
      for (int p0 = blockIdx.y * kPairTile; p0 < P; p0 += gridDim.y * kPairTile) {
        for (int k = 0; k < K; k += kBoxWidth, ring.advance()) {
          ring.claim();
          ring.load(dz, 0, k, p0, 0);
          ring.load(weight, kTallBoxBytes, k, h0, 0);
        }
        for (int h = h0; h < h0 + kHiddenTile; h += 2 * kBoxWidth, ring.advance()) {
          ring.claim(2 * kTallBoxBytes);
          ring.load(z, 0, h, p0, 0);
          ring.load(z, kTallBoxBytes, h + kBoxWidth, p0, 0);
        }
      }
    }
  } else {
    ptx::claim_registers<232>();
    const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, quad = threadIdx.x % 4;
    float c[128] = {};
    for (int p0 = blockIdx.y * kPairTile; p0 < P; p0 += gridDim.y * kPairTile) {
      multiply_from_ring<T>(c, ring, K);

      // The order of the weight's rows leaves a thread 8 adjacent channels of every 32, for two pairs.
#pragma unroll
      for (int group = 0; group < 8; ++group) {
        if (group % 4 == 0) ring.wait_full();
        const int column = group * 32 + quad * 8;
        Pack<float> own[5][2];
#pragma unroll
        for (int e = 0; e < 10; ++e) own[e / 2][e % 2] = coefficients[e / 2][column / 4 + e % 2];
#pragma unroll
        for (int r = 0; r < 2; ++r) {
          auto values =
              read_box<Pack<T>>(ring.tile() + group / 2 % 2 * kTallBoxBytes, row + r * 8, column % kBoxWidth);
#pragma unroll
          for (int e = 0; e < 8; ++e) {
            const auto of = [&](int which) { return own[which][e / 4].at[e % 4]; };
            const float z1 = float(values.at[e]);
            const float u = c[group * 16 + e / 2 * 4 + r * 2 + e % 2] * leaky_slope(z1, of(0), of(1));
            values.at[e] = T(of(2) * u + (of(3) * z1 + of(4)));
          }
          const int p = p0 + row + r * 8;
          if (p < P && h0 + column < H) values.store(out, int64_t(p) * H + h0 + column);
        }
        if (group % 4 == 3) {
          ring.release_after_reading();
          ring.advance();
        }
      }
    }
  }
}

}  // namespace

cudaError_t hopper_hidden_grad(HiddenArgs args, const void* weight, const float* terms, void* out, int splits,
                               cudaStream_t stream) {
  CUtensorMap dz_map, weight_map, z_map;
  if (!describe_boxes(dz_map, args.type, args.dz2, args.channels2, args.pairs, 1, kPairTile, 1) ||
      !describe_boxes(weight_map, args.type, weight, args.channels2, args.channels1, 1, kHiddenTile, 1) ||
      !describe_boxes(z_map, args.type, args.z1, args.channels1, args.pairs, 1, kPairTile, 1))
    return cudaErrorInvalidValue;
  return with_half_type(args.type, [&](auto element) {
    using T = decltype(element);
    const dim3 grid(ceil_div(args.channels1, kHiddenTile), splits);
    return launch(hidden_grad_kernel<T>, grid, dim3(kHopperThreads), GradRing::kSharedBytes, stream, dz_map,
                  weight_map, z_map, args.affine, terms, static_cast<T*>(out), args.pairs, args.channels1,
                  args.channels2);
  });
}

}  // namespace abg
