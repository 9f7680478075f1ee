// Just enough of CUDA to run csrc/ on a CPU. Blocks run one after another; a block's threads are
// fibers that take turns, switching only when they wait. It checks indexing and protocols, and says
// nothing about races, alignment rules or speed.
#pragma once

#include <ucontext.h>

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <vector>

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __shared__ static
#define __launch_bounds__(...)
#define CUDART_VERSION 13000

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
struct uint2 {
  unsigned x, y;
};
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorLaunchTimeout, cudaErrorUnfencedRead };
enum { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaEnableDefault };
using cudaStream_t = void*;
struct cudaLaunchConfig_t {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
  void* attributes;
  unsigned count;
};

inline dim3 threadIdx, blockIdx, gridDim;

namespace emulator {

struct Barrier {
  int waiting = 0, round = 0;
};
struct Fiber {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(1 << 16);
  bool done;
};

inline ucontext_t scheduler;
inline std::vector<Fiber> fibers(1024);
inline std::function<void()> body;
inline int thread, threads;
inline uint64_t progress;
inline Barrier block_barrier, warp_barriers[32];
inline std::vector<uint8_t> shared;
inline cudaError_t status;  // of the launch under way

// Whether a test has asked for this mistake in the kernels, to see that the emulator shows it.
inline bool planted(const char* fault) {
  const char* asked = std::getenv("EMULATED_FAULT");
  return asked && !std::strcmp(asked, fault);
}

template <class Ready>
void wait_until(Ready ready) {
  while (!ready()) swapcontext(&fibers[thread].context, &scheduler);
  ++progress;
}

inline void meet(Barrier& barrier, int count) {
  const int round = barrier.round;
  if (++barrier.waiting == count) barrier.waiting = 0, ++barrier.round;
  wait_until([&] { return barrier.round != round; });
}

inline void meet_warp() { meet(warp_barriers[thread / 32], 32); }

// False if the block deadlocks.
inline bool run_block(dim3 block) {
  threads = block.x * block.y;
  block_barrier = {};
  for (Barrier& barrier : warp_barriers) barrier = {};
  for (int t = 0; t < threads; ++t) {
    Fiber& fiber = fibers[t];
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
    fiber.context.uc_link = &scheduler;
    fiber.done = false;
    makecontext(&fiber.context, +[] { body(), fibers[thread].done = true, ++progress; }, 0);
  }
  for (int alive = threads, idle = 0; alive;) {
    const uint64_t before = progress;
    for (thread = 0; thread < threads; ++thread) {
      if (fibers[thread].done) continue;
      threadIdx = dim3(thread % block.x, thread / block.x, 0);
      swapcontext(&scheduler, &fibers[thread].context);
      alive -= fibers[thread].done;
    }
    idle = progress == before ? idle + 1 : 0;
    if (idle > 2) return false;
  }
  return true;
}

}  // namespace emulator

inline int min(int a, int b) { return a < b ? a : b; }
inline void __syncwarp() { emulator::meet_warp(); }
inline void __syncthreads() { emulator::meet(emulator::block_barrier, emulator::threads); }

inline float __shfl_xor_sync(unsigned, float value, int mask) {
  static float lanes[1024];
  lanes[emulator::thread] = value;
  emulator::meet_warp();
  value = lanes[emulator::thread ^ mask];
  emulator::meet_warp();
  return value;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t(high) << 32 | low;
  unsigned out = 0;
  for (int k = 0; k < 4; ++k) out |= unsigned(bytes >> 8 * (selector >> 4 * k & 7) & 0xFF) << 8 * k;
  return out;
}

inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorUnfencedRead) return "a stage was released with loads in flight";
  return error == cudaErrorLaunchTimeout ? "deadlock" : "invalid value";
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, int, int) {
  return cudaSuccess;
}

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel, Arguments... arguments) {
  gridDim = config->grid;
  if (!gridDim.x || !gridDim.y || !gridDim.z || gridDim.y > 65535 || gridDim.z > 65535)
    return cudaErrorInvalidValue;
  emulator::status = cudaSuccess;
  emulator::body = [&] { kernel(arguments...); };
  for (unsigned b = 0; b < gridDim.x * gridDim.y * gridDim.z; ++b) {
    blockIdx = dim3(b % gridDim.x, b / gridDim.x % gridDim.y, b / gridDim.x / gridDim.y);
    emulator::shared.assign(config->shared_bytes + 16, 0xFF);
    if (!emulator::run_block(config->block)) return cudaErrorLaunchTimeout;
  }
  return emulator::status;
}
