// How tiles reach the tensor cores. In each block one thread of a third warpgroup copies them into a
// ring in shared memory, and two warpgroups consume them.
#pragma once

#include <cudaTypedefs.h>

#include "../common.cuh"
#include "ptx.cuh"

namespace abg {

constexpr int kConsumers = 256, kHopperThreads = kConsumers + 128;
constexpr int kBoxWidth = 64;                  // halves: one 128-byte swizzled row
constexpr int kBoxBytes = 64 * kBoxWidth * 2;  // 64 such rows

template <int kStages, int kBytes>
struct Ring {
  static constexpr int kSharedBytes = kStages * (kBytes + 16) + 1024;
  static_assert(kBytes % 1024 == 0, "the swizzle repeats every 1024 bytes");
  static_assert(kSharedBytes <= 227 * 1024, "more shared memory than a block can have");

  uint32_t base, stage = 0, phase = 0;

  __device__ Ring() : base((ptx::dynamic_shared_address() + 1023) & ~1023u) {
    if (threadIdx.x == 0) {
      for (int s = 0; s < kStages; ++s) {
        ptx::barrier_init<1>(full(s));
        ptx::barrier_init<kConsumers / 32>(empty(s));
      }
      ptx::fence_async();
    }
    __syncthreads();
  }
  __device__ uint32_t tile() const { return base + stage * kBytes; }
  __device__ uint32_t full(int s) const { return base + kStages * kBytes + s * 16; }
  __device__ uint32_t empty(int s) const { return full(s) + 8; }
  __device__ void advance() {
    if (++stage == kStages) stage = 0, phase ^= 1;
  }

  // The producer's side.
  __device__ void claim(int bytes = kBytes) {
    ptx::barrier_wait(empty(stage), phase ^ 1);
    ptx::barrier_arrive_expecting(full(stage), bytes);
  }
  __device__ void load(const CUtensorMap& map, int offset, int x, int y, int z) {
    ptx::copy_box(tile() + offset, map, full(stage), x, y, z);
  }

  // The consumers' side.
  __device__ void wait_full() { ptx::barrier_wait(full(stage), phase); }
  __device__ void release(int s) {
    if (threadIdx.x % 32 == 0) ptx::barrier_arrive(empty(s));
  }
  // For a stage that was read by ordinary loads, which a barrier alone does not order before a copy.
  __device__ void release_after_reading() {
    ptx::fence_async();
    __syncwarp();  // one lane releases the stage for all
    release(stage);
  }
};

// The halves from (row, column) of a box. The swizzle permutes each row's 16-byte pieces.
template <class Values>
__device__ Values read_box(uint32_t box, int row, int column) {
  return ptx::read_shared<Values>(box + row * 128 + ((column * 2) ^ (row % 8 * 16)));
}

// An operand in shared memory, with the 128-byte swizzle and 1024 bytes between groups of 8 rows.
// `leading` is the distance between the boxes of a transposed operand; others ignore it.
__device__ inline uint64_t operand(uint32_t address, uint32_t leading = 16) {
  return ((address & 0x3FFFF) >> 4) | (uint64_t(leading >> 4) << 16) | (64ull << 32) | (1ull << 62);
}

// c[m] += a[m] b, for two 64 x 64 operands in registers and two boxes side by side at `b`. The other
// warpgroup keeps the tensor cores busy while this one waits.
template <class T>
__device__ __forceinline__ void multiply_from_registers(float (&c)[2][64], const uint32_t (&a)[2][4][4],
                                                        uint32_t b) {
  ptx::pin(c[0]), ptx::pin(c[1]);
  ptx::mma_fence();
#pragma unroll
  for (int e = 0; e < 8; ++e)
    ptx::mma_registers<T>(c[e % 2], a[e % 2][e / 2], operand(b + e / 2 * 2048, kBoxBytes));
  ptx::mma_commit();
  ptx::mma_wait<0>();
  ptx::pin(c[0]), ptx::pin(c[1]);
}

// c = a b^T over `depth` columns, where each stage holds 128 rows of a, half for each warpgroup, and
// then 256 rows of b. A stage is released once the next is under way.
template <class T, class Stages>
__device__ __forceinline__ void multiply_from_ring(float (&c)[128], Stages& ring, int depth) {
  int held = 0;
  ptx::pin(c);
  for (int column = 0; column < depth; column += kBoxWidth, ring.advance()) {
    ring.wait_full();
    ptx::mma_fence();
#pragma unroll
    for (int k = 0; k < 4; ++k)
      ptx::mma_shared<T>(c, operand(ring.tile() + threadIdx.x / 128 * kBoxBytes + k * 32),
                         operand(ring.tile() + 2 * kBoxBytes + k * 32), column | k);
    ptx::mma_commit();
    ptx::mma_wait<1>();
    if (column) ring.release(held);
    held = ring.stage;
  }
  ptx::mma_wait<0>();
  ptx::pin(c);
  ring.release(held);
}

// The driver is looked up at run time, so that the extension loads on machines without one.
inline PFN_cuTensorMapEncodeTiled_v12000 find_encoder() {
  void* entry = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &entry, 12000, cudaEnableDefault);
#else
  cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &entry, cudaEnableDefault);
#endif
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(entry);
}

// Boxes of a contiguous [z, y, x] array of halves. Reads past an edge give zeros.
inline bool describe_boxes(CUtensorMap& map, Type type, const void* data, uint64_t x, uint64_t y, uint64_t z,
                           uint32_t box_y, uint32_t box_z) {
  static const auto encode = find_encoder();
  const cuuint64_t shape[] = {x, y, z}, strides[] = {x * 2, x * y * 2};
  const cuuint32_t box[] = {kBoxWidth, box_y, box_z}, steps[] = {1, 1, 1};
  const auto element =
      type == Type::kFloat16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  return encode &&
         encode(&map, element, 3, const_cast<void*>(data), shape, strides, box, steps,
                CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

}  // namespace abg
