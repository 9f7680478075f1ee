// The sm_90a instructions that the fused kernels use, one wrapper each.
#ifndef ABG_HOPPER_PTX_CUH  // a guard, so that the tests' emulator can stand in for this file
#define ABG_HOPPER_PTX_CUH

#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace abg::ptx {

__device__ inline uint32_t dynamic_shared_address() {
  extern __shared__ uint8_t memory[];
  return uint32_t(__cvta_generic_to_shared(memory));
}

template <class Values>
__device__ inline Values read_shared(uint32_t address) {
  return *static_cast<const Values*>(__cvta_shared_to_generic(address));
}

template <int n>
__device__ inline void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(n));
}

template <int n>
__device__ inline void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(n));
}

template <int arrivals>
__device__ inline void barrier_init(uint32_t barrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "n"(arrivals));
}

// Orders this thread's ordinary accesses to shared memory before those of the copy engine.
__device__ inline void fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Waits for the phase to end. After 15 s or so it traps, so that a protocol error fails the launch
// instead of hanging the GPU. It counts changes of the clock's upper word, one every 2^32 cycles: a
// pause of any length, as under a debugger, then counts as one. A wait that is over reads no clock.
__device__ inline void barrier_wait(uint32_t barrier, uint32_t parity) {
  constexpr int kMostTicks = 8;
  asm volatile(R"({
    .reg .pred p;
    .reg .u32 ticks, last, now;
    mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;
    @p bra DONE;
    mov.u32 ticks, 0;
    mov.u32 last, 0;
  AGAIN:
    mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;
    @p bra DONE;
    mov.u32 now, %%clock_hi;
    setp.ne.u32 p, now, last;
    @p add.u32 ticks, ticks, 1;
    mov.u32 last, now;
    setp.le.u32 p, ticks, %2;
    @p bra AGAIN;
    trap;
  DONE:
  })" ::"r"(barrier),
               "r"(parity), "n"(kMostTicks)
               : "memory");
}

__device__ inline void barrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ inline void barrier_arrive_expecting(uint32_t barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Starts the copy of the box at (x, y, z), which reports its bytes to `barrier`.
__device__ inline void copy_box(uint32_t to, const CUtensorMap& map, uint32_t barrier, int x, int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z)
      : "memory");
}

// a - b for two packed halves.
template <class T>
__device__ inline uint32_t subtract_pairs(uint32_t a, uint32_t b) {
  using Two = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
  const Two gap = __hsub2(reinterpret_cast<const Two&>(a), reinterpret_cast<const Two&>(b));
  return reinterpret_cast<const uint32_t&>(gap);
}

// Two floats as packed halves.
template <class T>
__device__ inline uint32_t round_pair(float low, float high) {
  uint32_t pair;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

__device__ inline void mma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void mma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int pending>
__device__ inline void mma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

// These keep the compiler from moving a register's accesses across a fence or a wait.
__device__ inline void pin(uint32_t& a) { asm volatile("" : "+r"(a)); }

template <int n>
__device__ inline void pin(float (&c)[n]) {
#pragma unroll
  for (int k = 0; k < n; ++k) asm volatile("" : "+f"(c[k])::"memory");
}

// clang-format off
#define ABG_F4(k) "+f"(c[k]), "+f"(c[k + 1]), "+f"(c[k + 2]), "+f"(c[k + 3])
#define ABG_F16(k) ABG_F4(k), ABG_F4(k + 4), ABG_F4(k + 8), ABG_F4(k + 12)
#define ABG_F64(k) ABG_F16(k), ABG_F16(k + 16), ABG_F16(k + 32), ABG_F16(k + 48)
#define ABG_R10(p) "%" #p "0,%" #p "1,%" #p "2,%" #p "3,%" #p "4,%" #p "5,%" #p "6,%" #p "7,%" #p "8,%" #p "9,"
#define ABG_R60 ABG_R10() ABG_R10(1) ABG_R10(2) ABG_R10(3) ABG_R10(4) ABG_R10(5)
#define ABG_R120 ABG_R60 ABG_R10(6) ABG_R10(7) ABG_R10(8) ABG_R10(9) ABG_R10(10) ABG_R10(11)

#define ABG_MMA_REGISTERS(type)                                                             \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type                 \
               " {" ABG_R60 "%60,%61,%62,%63}, {%64,%65,%66,%67}, %68, 1, 1, 1, 1;"         \
               : ABG_F64(0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))

#define ABG_MMA_SHARED(type)                                                                \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %130, 0;"                                    \
               " wgmma.mma_async.sync.aligned.m64n256k16.f32." type "." type                \
               " {" ABG_R120 "%120,%121,%122,%123,%124,%125,%126,%127}, %128, %129, p, 1, 1, 0, 0; }" \
               : ABG_F64(0), ABG_F64(64) : "l"(a), "l"(b), "r"(accumulate))
// clang-format on

// c[64 x 128] += a[64 x 16] b[16 x 128], with a in registers and b's rows contiguous in shared memory.
template <class T>
__device__ inline void mma_registers(float (&c)[64], const uint32_t (&a)[4], uint64_t b) {
  if constexpr (std::is_same_v<T, __half>) {
    ABG_MMA_REGISTERS("f16");
  } else {
    ABG_MMA_REGISTERS("bf16");
  }
}

// c[64 x 256] (+)= a[64 x 16] b[256 x 16]^T, with the rows of both contiguous in shared memory.
template <class T>
__device__ inline void mma_shared(float (&c)[128], uint64_t a, uint64_t b, int accumulate) {
  if constexpr (std::is_same_v<T, __half>) {
    ABG_MMA_SHARED("f16");
  } else {
    ABG_MMA_SHARED("bf16");
  }
}

}  // namespace abg::ptx

#endif
