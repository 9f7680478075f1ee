// Lookups for AVX-512. A group's 27 sums are 14 up to their sign, and those fit a register. So one
// permutation and one multiply-add do the work of three multiply-adds, on pipes that a product leaves idle.
#pragma once

#include "../products.h"
#include "operands.h"

namespace abg::cpu {
namespace {

constexpr Tile kLookupTile = {kTileRows, kLanes};
constexpr int kMostSteps = 56;       // at a time: a tile's tables, 28 KiB, stay in the first-level cache
constexpr int kCodedColumns = 1056;  // at a time: their codes, 231 KiB, stay in the second
constexpr int kLeastColumns = 512;   // for a thread, which repay its tables

// Entry e is the sum whose signs are the digits of e in balanced ternary. The last two are never chosen.
constexpr Floats kEntries = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
constexpr Floats kDigits[kGroup] = {{0, 1, -1, 0, 1, -1, 0, 1, -1, 0, 1, -1, 0, 1},
                                    {0, 0, 1, 1, 1, -1, -1, -1, 0, 0, 0, 1, 1, 1},
                                    {0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1}};

// A step takes one group for each element of a word. A code is ±(1 + index · ε) in the element's type:
// its low bits choose the entry, and it then multiplies that entry, which was divided by as much.
template <class T>
struct Lookup {
  static constexpr int kGroups = Operand<T>::kPerWord, kRows = kGroups * kGroup;
  static constexpr float kEpsilon = kGroups == 1 ? 0x1p-23f : 0x1p-7f;

  // From the groups' signs, each read as a number in balanced ternary.
  static ABG_INLINE Words code(const __m512i* numbers) {
    const auto signed_index = [](__m512i number) {
      return (Words(number) & 0x80000000) | Words(_mm512_maskz_abs_epi32(0xFFFF, number));
    };
    if (kGroups == 1) return signed_index(numbers[0]) | 0x3F800000;
    const Words low = signed_index(numbers[0]), high = signed_index(numbers[kGroups - 1]);
    return ((low | low >> 16) & 0xFFFF) | (high & 0x80000000) | high << 16 | 0x3F903F80;
  }

  static ABG_INLINE Words table(const Floats* sums) {
    if constexpr (kGroups == 2) return Operand<T>::join(sums[0], sums[1]);
    return Words(sums[0]);
  }

  static ABG_INLINE Words entries(Words table, Words code) {
    return Words(kGroups == 2 ? _mm512_permutexvar_epi16(__m512i(code), __m512i(table))
                              : _mm512_maskz_permutexvar_epi32(0xFFFF, __m512i(code), __m512i(table)));
  }
};

template <class T>
constexpr int kStepRows = Lookup<T>::kRows;

// Writes codes [step][columns] for one row against `count` others.
template <class T>
__attribute__((noinline)) void write_codes(const float* own, const float* other, int count, int64_t features,
                                           int columns, uint32_t* codes) {
  using L = Lookup<T>;
  for (int first = 0; first < count; first += L::kRows, other += L::kRows * features)
    for (int column = 0; column < columns; column += kLanes, codes += kLanes) {
      const Floats mine = load(own + column);
      __m512i numbers[L::kGroups] = {};
#pragma GCC unroll 6
      for (int r = 0; r < L::kRows; ++r) {
        const Floats theirs = first + r < count ? load(other + r * features + column) : mine;
        const __m512i place = _mm512_set1_epi32(r % kGroup == 2 ? 9 : r % kGroup == 1 ? 3 : 1);
        __m512i& number = numbers[r / kGroup];
        number = _mm512_mask_add_epi32(number, _mm512_cmp_ps_mask(mine, theirs, _CMP_GT_OQ), number, place);
        number = _mm512_mask_sub_epi32(number, _mm512_cmp_ps_mask(mine, theirs, _CMP_LT_OQ), number, place);
      }
      write(codes, L::code(numbers));
    }
}

// Writes tables [step][kTileRows channels] from `count` rows of dZ. The channels are the first or second
// `half` of the vector at `dz`.
template <class T>
__attribute__((noinline)) void write_tables(const T* dz, int64_t stride, int count, int half,
                                            uint32_t* tables) {
  using L = Lookup<T>;
  Floats factors[L::kRows];
#pragma GCC unroll 6
  for (int r = 0; r < L::kRows; ++r)
    factors[r] = kDigits[r % kGroup] / (1 + (kEntries + float(r / kGroup * kLanes)) * L::kEpsilon);
  for (int first = 0; first < count; first += L::kRows) {
    alignas(64) float values[L::kRows][kLanes];
#pragma GCC unroll 6
    for (int r = 0; r < L::kRows; ++r, dz += stride) {
      store(values[r], first + r < count ? load(dz) : Floats{});
      __builtin_prefetch(dz + 64 / sizeof(T), 0, 2);
    }
#pragma GCC unroll 8
    for (int channel = 0; channel < kTileRows; ++channel, tables += kLanes) {
      Floats sums[L::kGroups];
#pragma GCC unroll 6
      for (int r = 0; r < L::kRows; ++r) {
        const Floats term = factors[r] * values[r][half * kTileRows + channel];
        sums[r / kGroup] = r % kGroup ? sums[r / kGroup] + term : term;
      }
      write(tables, L::table(sums));
    }
  }
}

// One row's A for kTileRows channels and kVectors of columns, added to its gradient and to dW. `at` is the
// tile's place in the weight.
template <class T, int kVectors>
__attribute__((noinline)) void lookup_tile(const uint32_t* tables, const uint32_t* codes, int steps,
                                           const FirstLayer<T>& layer, int64_t at, int column,
                                           const float* own, float* grad) {
  constexpr int kSize = kTileRows * kVectors * kLanes;
  const T* const weight = layer.weight + at;
  float* const dw = layer.dw + at;
#pragma GCC unroll 24
  for (int e = 0; e < kSize; e += kLanes) {
    __builtin_prefetch(dw + e, 1);
    if (e * sizeof(T) % 64 == 0) __builtin_prefetch(weight + e);
  }
  Floats sums[kTileRows][kVectors];
#pragma GCC unroll 24
  for (int e = 0; e < kTileRows * kVectors; ++e) sums[e / kVectors][e % kVectors] = Floats{};
  do {
    Words code[kVectors];
#pragma GCC unroll 3
    for (int v = 0; v < kVectors; ++v) code[v] = read<Words>(codes + v * kLanes);
#pragma GCC unroll 8
    for (int r = 0; r < kTileRows; ++r) {
      Words table = read<Words>(tables + r * kLanes);
      asm("" : "+v"(table));  // in a register, or each permutation would load it again
#pragma GCC unroll 3
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] = Operand<T>::dot(sums[r][v], Lookup<T>::entries(table, code[v]), code[v]);
    }
    tables += kTileRows * kLanes, codes += kVectors * kLanes;
  } while (--steps);
#pragma GCC unroll 3
  for (int v = 0; v < kVectors; ++v, column += kLanes) {
    const Floats value = load(own + column) - load(layer.centre + column);
    Floats total = load(grad + column);
#pragma GCC unroll 8
    for (int r = 0; r < kTileRows; ++r) {
      const int place = (v * kTileRows + r) * kLanes;
      total += sums[r][v] * load(weight + place);
      add_to(dw + place, sums[r][v] * value);
    }
    store(grad + column, total);
  }
}

constexpr int rows_together(int steps) { return kMostSteps / steps; }

constexpr int64_t lookup_scratch(int features) {
  return kMostSteps * (kTileRows * kLanes + least(features, kCodedColumns));
}

template <class T>
void look_up_block(const Side<T>& side, const FirstLayer<T>& layer, Span owns, Span others, Span columns,
                   uint32_t* scratch) {
  const int count = others.last - others.first, steps = ceil_div(count, Lookup<T>::kRows);
  const int64_t features = layer.features;
  uint32_t *const tables = scratch, *const codes = scratch + kMostSteps * kTileRows * kLanes;
  const auto each_panel_and_row = [&](auto visit) {
    uint32_t* own_codes = codes;
    for (int column = columns.first, width; column < columns.last; column += width) {
      width = panel_columns(columns.last - column);
      for (int64_t a = owns.first; a < owns.last; ++a, own_codes += steps * width)
        visit(column, width, a, own_codes);
    }
  };
  const auto tables_of = [&](int64_t a) { return tables + (a - owns.first) * steps * kTileRows * kLanes; };

  each_panel_and_row([&](int column, int width, int64_t a, uint32_t* own_codes) {
    write_codes<T>(side.own + a * features + column, side.other + others.first * features + column, count,
                   features, width, own_codes);
  });
  for (int channel = 0; channel < layer.channels; channel += kTileRows) {
    const T* dz = side.dz + others.first * side.other_step + channel / kLanes * kLanes;
    for (int64_t a = owns.first; a < owns.last; ++a)
      write_tables(dz + a * side.own_step, side.other_step, count, channel % kLanes / kTileRows,
                   tables_of(a));
    each_panel_and_row([&](int column, int width, int64_t a, const uint32_t* own_codes) {
      const auto tile = width == 3 * kLanes   ? lookup_tile<T, 3>
                        : width == 2 * kLanes ? lookup_tile<T, 2>
                                              : lookup_tile<T, 1>;
      tile(tables_of(a), own_codes, steps, layer, channel * features + column * kTileRows, column,
           side.own + a * features, side.grad + a * features);
    });
  }
}

}  // namespace
}  // namespace abg::cpu
