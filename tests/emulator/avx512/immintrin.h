// The AVX-512 instructions that csrc/cpu names, in plain C++, so that a processor without them can test
// the code around them. The compiler itself lowers the wide vectors.
#pragma once

#include <stdlib.h>

#include <cstdint>

#define asm(...)  // its one use pins a vector to a register

using __m256i = long long __attribute__((vector_size(32)));
using __m512i = long long __attribute__((vector_size(64)));
using __m512 = float __attribute__((vector_size(64)));
using __m512bh = uint16_t __attribute__((vector_size(64)));
using Ints16 = int32_t __attribute__((vector_size(64)));
using Halves16 = uint16_t __attribute__((vector_size(32)));

#define EMULATED static __attribute__((noinline, unused))
#define EACH_LANE(Vector, value) \
  Vector out;                    \
  for (unsigned i = 0; i < sizeof out / sizeof out[0]; ++i) out[i] = value

enum { _CMP_LT_OQ, _CMP_GT_OQ };

EMULATED __m512i _mm512_set1_epi32(int x) { return __m512i(Ints16{} + x); }

// The upper half is undefined, so here it is NaN.
EMULATED __m512i _mm512_castsi256_si512(__m256i x) { return __m512i{x[0], x[1], x[2], x[3], -1, -1, -1, -1}; }

EMULATED unsigned _mm512_cmp_ps_mask(__m512 a, __m512 b, int test) {
  unsigned mask = 0;
  for (int i = 0; i < 16; ++i) mask |= (test == _CMP_LT_OQ ? a[i] < b[i] : a[i] > b[i]) << i;
  return mask;
}

EMULATED __m512i _mm512_mask_add_epi32(__m512i other, unsigned mask, __m512i a, __m512i b) {
  EACH_LANE(Ints16, mask >> i & 1 ? Ints16(a)[i] + Ints16(b)[i] : Ints16(other)[i]);
  return __m512i(out);
}

EMULATED __m512i _mm512_mask_sub_epi32(__m512i other, unsigned mask, __m512i a, __m512i b) {
  return _mm512_mask_add_epi32(other, mask, a, __m512i(-Ints16(b)));
}

EMULATED __m512i _mm512_maskz_abs_epi32(unsigned mask, __m512i x) {
  EACH_LANE(Ints16, mask >> i & 1 ? abs(Ints16(x)[i]) : 0);
  return __m512i(out);
}

EMULATED __m512i _mm512_maskz_cvtepu16_epi32(unsigned mask, __m256i x) {
  EACH_LANE(Ints16, mask >> i & 1 ? Halves16(x)[i] : 0);
  return __m512i(out);
}

EMULATED __m512i _mm512_maskz_permutexvar_epi32(unsigned mask, __m512i places, __m512i x) {
  EACH_LANE(Ints16, mask >> i & 1 ? Ints16(x)[Ints16(places)[i] & 15] : 0);
  return __m512i(out);
}

EMULATED __m512i _mm512_maskz_permutexvar_epi16(unsigned mask, __m512i places, __m512i x) {
  EACH_LANE(__m512bh, mask >> i & 1 ? __m512bh(x)[__m512bh(places)[i] & 31] : 0);
  return __m512i(out);
}

EMULATED __m512i _mm512_permutexvar_epi16(__m512i places, __m512i x) {
  return _mm512_maskz_permutexvar_epi16(~0u, places, x);
}

// To the nearest, ties to even. Unlike the processor's, this and the dot product keep subnormal numbers.
EMULATED uint16_t to_bfloat16(float x) {
  uint32_t bits;
  __builtin_memcpy(&bits, &x, 4);
  return x == x ? (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 : bits >> 16 | 0x40;
}

EMULATED Halves16 _mm512_cvtneps_pbh(__m512 x) {
  EACH_LANE(Halves16, to_bfloat16(x[i]));
  return out;
}

EMULATED __m512bh _mm512_cvtne2ps_pbh(__m512 high, __m512 low) {
  EACH_LANE(__m512bh, to_bfloat16(i < 16 ? low[i] : high[i - 16]));
  return out;
}

EMULATED __m512 _mm512_dpbf16_ps(__m512 sum, __m512bh a, __m512bh b) {
  sum += __m512(Ints16(a) & ~0xFFFF) * __m512(Ints16(b) & ~0xFFFF);
  return sum + __m512(Ints16(a) << 16) * __m512(Ints16(b) << 16);
}
