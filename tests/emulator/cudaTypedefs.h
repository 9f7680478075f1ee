// Stands in for the driver's tensor maps and for csrc/hopper/ptx.cuh, following the PTX manual's
// layouts for wgmma fragments and the 128-byte swizzle. Copies and products finish as late as they
// may, which is when they are waited for, so a missing or wrong wait gives wrong values.
#pragma once
#define ABG_HOPPER_PTX_CUH

#include <cuda_runtime.h>

#include <deque>
#include <map>
#include <utility>

using cuuint64_t = uint64_t;
using cuuint32_t = uint32_t;
enum {
  CUDA_SUCCESS,
  CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
  CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
  CU_TENSOR_MAP_INTERLEAVE_NONE,
  CU_TENSOR_MAP_SWIZZLE_128B,
  CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE
};

struct CUtensorMap {
  const uint8_t* data;
  uint64_t shape[3], strides[2];
  uint32_t box[3];
};

inline int encode_tiled(CUtensorMap* map, int, int, void* data, const uint64_t* shape,
                        const uint64_t* strides, const uint32_t* box, const uint32_t*, int, int swizzle, int,
                        int) {
  if (swizzle != CU_TENSOR_MAP_SWIZZLE_128B || box[0] != 64) return 1;  // the only layout modelled here
  for (int k = 0; k < 3; ++k)
    if (!shape[k] || shape[k] > 1ull << 32 || !box[k] || box[k] > 256) return 1;
  *map = {static_cast<uint8_t*>(data),
          {shape[0], shape[1], shape[2]},
          {strides[0], strides[1]},
          {box[0], box[1], box[2]}};
  return (uintptr_t(data) | strides[0] | strides[1]) % 16;
}
using PFN_cuTensorMapEncodeTiled_v12000 = decltype(&encode_tiled);

inline void cudaGetDriverEntryPointByVersion(const char*, void** entry, int, int) {
  *entry = reinterpret_cast<void*>(&encode_tiled);
}

namespace abg::ptx {

using Deferred = std::vector<std::function<void()>>;

inline void finish(Deferred& work) {
  for (const auto& step : std::exchange(work, {})) step();
}

struct Barrier {
  int arrivals, pending, bytes, phase;
  Deferred copies;
};
inline std::map<uint32_t, Barrier> barriers;

// What a thread has in flight.
struct Thread {
  Deferred open;                   // products since the last commit
  std::deque<Deferred> committed;  // oldest first
  bool reading;                    // ordinary loads from the ring, which a copy could overtake
};
inline Thread in_flight[1024];
inline Thread& self() { return in_flight[emulator::thread]; }

inline void settle(Barrier& barrier) {
  if (!barrier.pending && !barrier.bytes) barrier.pending = barrier.arrivals, barrier.phase ^= 1;
}

inline uint8_t* swizzled(uint32_t address) { return &emulator::shared.at(address ^ (address >> 7 & 7) << 4); }

template <class T>
float half_at(const void* place) {
  T value;
  std::memcpy(&value, place, 2);
  return float(value);
}

// Each thread asks once, as it starts.
inline uint32_t dynamic_shared_address() {
  self() = {};
  return 16;
}

template <class Values>
Values read_shared(uint32_t address) {
  self().reading = true;
  return *reinterpret_cast<const Values*>(&emulator::shared.at(address));
}

template <int>
void release_registers() {}
template <int>
void claim_registers() {}
template <class T>
void pin(T&) {}
inline void fence_async() { self().reading &= emulator::planted("no fence"); }
inline void mma_fence() {}
inline void mma_commit() { self().committed.push_back(std::exchange(self().open, {})); }

template <int pending>
void mma_wait() {
  emulator::meet_warp();
  const size_t left = pending + emulator::planted(pending ? "wait for 2, not 1" : "wait for 1, not 0");
  for (auto& groups = self().committed; groups.size() > left; groups.pop_front()) finish(groups.front());
}

template <int arrivals>
void barrier_init(uint32_t barrier) {
  barriers[barrier] = {arrivals, arrivals, 0, 0, {}};
}

inline void barrier_wait(uint32_t address, uint32_t parity) {
  Barrier& barrier = barriers.at(address);
  emulator::wait_until([&] {
    if (barrier.phase == int(parity)) finish(barrier.copies);
    return barrier.phase != int(parity);
  });
}

inline void barrier_arrive_expecting(uint32_t address, uint32_t bytes) {
  Barrier& barrier = barriers.at(address);
  barrier.bytes += bytes, --barrier.pending;
  settle(barrier);
}

inline void barrier_arrive(uint32_t barrier) {
  if (self().reading) emulator::status = cudaErrorUnfencedRead;
  barrier_arrive_expecting(barrier, 0);
}

// The box holds NaN from the start of the copy until it is waited for.
inline void copy_box(uint32_t to, const CUtensorMap& map, uint32_t barrier, int x0, int y0, int z0) {
  const uint32_t count = map.box[0] * map.box[1] * map.box[2];
  for (uint32_t e = 0; e < count; ++e) std::memset(swizzled(to + 2 * e), 0xFF, 2);
  barriers.at(barrier).copies.push_back([=] {
    for (uint32_t e = 0; e < count; ++e) {
      const uint64_t x = x0 + e % map.box[0], y = y0 + e / map.box[0] % map.box[1],
                     z = z0 + e / map.box[0] / map.box[1];
      uint16_t value = 0;
      if (x < map.shape[0] && y < map.shape[1] && z < map.shape[2])
        std::memcpy(&value, map.data + 2 * x + y * map.strides[0] + z * map.strides[1], 2);
      std::memcpy(swizzled(to + 2 * e), &value, 2);
    }
    barriers.at(barrier).bytes -= 2 * count;
    settle(barriers.at(barrier));
  });
}

template <class T>
uint32_t subtract_pairs(uint32_t a, uint32_t b) {
  T gaps[2];
  for (int k = 0; k < 2; ++k)
    gaps[k] =
        T(half_at<T>(reinterpret_cast<char*>(&a) + 2 * k) - half_at<T>(reinterpret_cast<char*>(&b) + 2 * k));
  std::memcpy(&a, gaps, 4);
  return a;
}

template <class T>
uint32_t round_pair(float low, float high) {
  const T halves[] = {T(low), T(high)};
  uint32_t pair;
  std::memcpy(&pair, halves, 4);
  return pair;
}

// Element (row, column) of the operand that `descriptor` describes, whose rows are contiguous.
template <class T>
float element(uint64_t descriptor, int row, int column) {
  if (descriptor >> 62 != 1) return NAN;  // not the 128-byte swizzle
  const uint32_t start = (descriptor & 0x3FFF) << 4;
  const uint32_t leading = (descriptor >> 16 & 0x3FFF) << 4, stride = (descriptor >> 32 & 0x3FFF) << 4;
  return half_at<T>(
      swizzled(start + row / 8 * stride + row % 8 * 128 + column / 64 * leading + column % 64 * 2));
}

// Accumulator e of a thread is row 8 (e / 2 % 2) of its two, and this column.
inline int column_of(int e) { return e / 4 * 8 + threadIdx.x % 4 * 2 + e % 2; }

template <class T>
void mma_registers(float (&c)[64], const uint32_t (&a)[4], uint64_t b) {
  self().open.push_back([&c, &a, b] {
    static uint16_t fragments[1024][4][2];
    std::memcpy(fragments[threadIdx.x], a, sizeof a);
    self().reading = false;  // whatever was loaded to form `a` has arrived
    emulator::meet_warp();
    for (int k = 0; k < 16; ++k)
      for (int e = 0; e < 64; ++e)
        c[e] += half_at<T>(&fragments[threadIdx.x / 4 * 4 + k % 8 / 2][k / 8 * 2 + e / 2 % 2][k % 2]) *
                element<T>(b, k, column_of(e));
    emulator::meet_warp();
  });
}

template <class T>
void mma_shared(float (&c)[128], uint64_t a, uint64_t b, int accumulate) {
  self().open.push_back([&c, a, b, accumulate] {
    const int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
    for (int e = 0; e < 128; ++e) {
      if (!accumulate) c[e] = 0;
      for (int k = 0; k < 16; ++k)
        c[e] += element<T>(a, row + e / 2 % 2 * 8, k) * element<T>(b, column_of(e), k);
    }
  });
}

}  // namespace abg::ptx
