// dW[d, h] = sum_ij |s[i, d] - t[j, d]| dZ[i, j, h], with |s - t| formed in registers.
//
// A block owns kWeightTile features by kChannelTile channels, and a range of source rows. 64 target
// rows stay in registers while the source rows stream by, so only dZ passes through shared memory.
#include "pipeline.cuh"

namespace abg {
namespace {

static_assert(kWeightTile == 256 && kChannelTile == 2 * kBoxWidth, "the register layout below assumes these");
using WeightRing = Ring<8, 2 * kBoxBytes>;

template <class T>
__global__ __launch_bounds__(kHopperThreads,
                             1) void weight_grad_kernel(const __grid_constant__ CUtensorMap dz, const T* s,
                                                        const T* t, float* dw, int N, int M, int D, int H) {
  WeightRing ring;
  const int h0 = blockIdx.y * kChannelTile;
  const int first = split_at(N, blockIdx.z, gridDim.z), last = split_at(N, blockIdx.z + 1, gridDim.z);
  if (threadIdx.x >= kConsumers) {
    ptx::release_registers<40>();
    if (threadIdx.x == kConsumers) {
      for (int j0 = 0; j0 < M; j0 += 64) {
        for (int i = first; i < last; ++i, ring.advance()) {
          ring.claim();
          ring.load(dz, 0, h0, j0, i);
          ring.load(dz, kBoxBytes, h0 + kBoxWidth, j0, i);
        }
      }
    }
  } else {
    ptx::claim_registers<232>();
    // An operand in registers may hold any rows, so a thread takes four adjacent features.
    const int d = blockIdx.x * kWeightTile + threadIdx.x / 4 * 4, quad = threadIdx.x % 4;
    const auto features = [&](const T* x, int row) {
      return *reinterpret_cast<const uint2*>(x + int64_t(row) * D + min(d, D - 4));
    };
    float c[2][64] = {};
    for (int j0 = 0; j0 < M; j0 += 64) {
      // Hold the target rows, two to a register. Rows past M will meet zeros in dZ.
      uint32_t target[2][4][4];
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        const int j = j0 + k * 8 + quad * 2;
        const uint2 even = features(t, min(j, M - 1)), odd = features(t, min(j + 1, M - 1));
        target[0][k / 2][k % 2 * 2] = __byte_perm(even.x, odd.x, 0x5410);
        target[0][k / 2][k % 2 * 2 + 1] = __byte_perm(even.x, odd.x, 0x7632);
        target[1][k / 2][k % 2 * 2] = __byte_perm(even.y, odd.y, 0x5410);
        target[1][k / 2][k % 2 * 2 + 1] = __byte_perm(even.y, odd.y, 0x7632);
      }
      uint2 next = features(s, min(first, N - 1));
      for (int i = first; i < last; ++i, ring.advance()) {
        // Form |s - t| for this source row.
        const uint2 source = next;
        next = features(s, min(i + 1, N - 1));
        uint32_t a[2][4][4];
#pragma unroll
        for (int e = 0; e < 32; ++e) {
          const int m = e / 16, k = e / 4 % 4, r = e % 4;
          const uint32_t twice = __byte_perm(m ? source.y : source.x, 0, r % 2 ? 0x3232 : 0x1010);
          a[m][k][r] = ptx::subtract_pairs<T>(twice, target[m][k][r]) & 0x7FFF7FFF;
          ptx::pin(a[m][k][r]);
        }

        ring.wait_full();
        multiply_from_registers<T>(c, a, ring.tile());
        ring.release(ring.stage);
      }
    }
#pragma unroll
    for (int e = 0; e < 64; ++e) {
      const int m = e / 32, k = e % 32 * 2, h = h0 + k / 4 * 8 + quad * 2;
      if (d < D && h < H)
        Pack<float, 2>{{c[m][k], c[m][k + 1]}}.store(
            dw, (int64_t(blockIdx.z) * D + d + m * 2 + k / 2 % 2) * H + h);
    }
  }
}

}  // namespace

cudaError_t hopper_weight_grad(PairArgs args, const void* dz, int channels, float* dw, int splits,
                               cudaStream_t stream) {
  CUtensorMap map;
  if (!describe_boxes(map, args.type, dz, channels, args.targets, args.sources, 64, 1))
    return cudaErrorInvalidValue;
  return with_half_type(args.type, [&](auto element) {
    using T = decltype(element);
    const dim3 grid(ceil_div(args.features, kWeightTile), ceil_div(channels, kChannelTile), splits);
    return launch(weight_grad_kernel<T>, grid, dim3(kHopperThreads), WeightRing::kSharedBytes, stream, map,
                  static_cast<const T*>(args.source), static_cast<const T*>(args.target), dw, args.sources,
                  args.targets, args.features, channels);
  });
}

}  // namespace abg
