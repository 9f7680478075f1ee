// Vectors of the widest kind that this translation unit is compiled for.
//
// Everything in the headers of kernels.cpp has internal linkage, and none uses the standard library's
// templates: the linker would otherwise keep one instruction set's copy for all.
#pragma once

#include <cstdint>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define ABG_INLINE inline __attribute__((always_inline))

namespace abg::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

constexpr int kMultiple = 16;  // of every width
constexpr float kSlope = 0.01f;

using BFloat16 = uint16_t;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Four = float __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));

constexpr int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t most(int64_t a, int64_t b) { return a < b ? b : a; }
constexpr int64_t ceil_div(int64_t total, int64_t step) { return (total + step - 1) / step; }

template <class V>
ABG_INLINE V read(const void* at) {
  V value;
  __builtin_memcpy(&value, at, sizeof value);
  return value;
}

template <class V>
ABG_INLINE void write(void* at, V value) {
  __builtin_memcpy(at, &value, sizeof value);
}

ABG_INLINE Floats splat(float x) { return x - Floats{}; }

// x rounded to the nearest bfloat16, ties to even, in the upper half of each word. NaN stays NaN.
ABG_INLINE Words upper_halves(Floats x) {
  const Words bits = Words(x);
  return (x == x ? bits + 0x7FFF + (bits >> 16 & 1) : bits | 0x400000) & 0xFFFF0000;
}

ABG_INLINE Floats load(const float* at) { return read<Floats>(at); }
ABG_INLINE void store(float* at, Floats x) { write(at, x); }

// GCC's generic conversions go through half-width registers.
ABG_INLINE Floats load(const BFloat16* at) {
#if defined(__AVX512BF16__)
  // One instruction in place of two, and a fast one on all processors of this set.
  const __m512i places = __m512i(Words{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} << 16);
  return Floats(
      _mm512_maskz_permutexvar_epi16(0xAAAAAAAA, places, _mm512_castsi256_si512(read<__m256i>(at))));
#elif defined(__AVX512F__)
  return Floats(Words(_mm512_maskz_cvtepu16_epi32(0xFFFF, read<__m256i>(at))) << 16);
#elif defined(__AVX2__)
  return Floats(Words(_mm256_cvtepu16_epi32(read<__m128i>(at))) << 16);
#else
  return Floats(__builtin_convertvector(read<Halves>(at), Words) << 16);
#endif
}

ABG_INLINE void store(BFloat16* at, Floats x) {
#if defined(__AVX512BF16__)
  write(at, _mm512_cvtneps_pbh(x));
#else
  write(at, __builtin_convertvector(upper_halves(x) >> 16, Halves));
#endif
}

// Asks for `count` elements in the second-level cache.
template <class T>
ABG_INLINE void fetch(const T* at, int count) {
  const uintptr_t first = uintptr_t(at) & ~uintptr_t(63), last = uintptr_t(at + count);
  for (uintptr_t line = first; line < last; line += 64)
    __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
}

ABG_INLINE void add_to(float* at, Floats x) { store(at, load(at) + x); }
ABG_INLINE Floats magnitude(Floats x) { return Floats(Words(x) & 0x7FFFFFFF); }
// x · leaky_relu'(y)
ABG_INLINE Floats through_leaky_relu(Floats x, Floats y) { return y > 0 ? x : x * kSlope; }
ABG_INLINE Floats leaky_relu(Floats y) { return through_leaky_relu(y, y); }
ABG_INLINE Floats sign_of_gap(Floats s, Floats t) { return s > t ? splat(1) : s < t ? splat(-1) : Floats{}; }

ABG_INLINE float sum_lanes(Floats x) {
  Four sum = read<Four>(&x);
  for (int first = 4; first < kLanes; first += 4)
    sum += read<Four>(reinterpret_cast<const float*>(&x) + first);
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

}  // namespace
}  // namespace abg::cpu
