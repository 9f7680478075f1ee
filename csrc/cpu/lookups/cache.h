// Lookups for AVX2, whose permutations reach too few entries. A table stays in the first-level cache, and
// its entries are lines of channels. So one load and one addition do the work of three multiply-adds.
#pragma once

#include "operands.h"

namespace abg::cpu {
namespace {

constexpr Tile kLookupTile = {2 * kLanes, 1};
constexpr int kMostSteps = 27;       // at a time: the entries in use take 14 KiB, or 25 after a ReLU
constexpr int kCodedColumns = 1056;  // at a time: their 132 KiB of W and dW stay in the second-level cache
constexpr int kLeastColumns = 1024;  // for a thread, which repay its tables
constexpr int kOwnRows = 16;         // at a time, which repay fetching W and dW
constexpr int kAtOnce = 4;           // columns, whose sums hide an addition's latency

template <class T>
constexpr int kStepRows = kGroup;

// Entry e is the sum whose signs are the digits of e in base 3, each less 1. Its code is a byte: its
// distance from the table's start, in the largest unit that an address can scale by.
struct Entry {
  Floats low, high;
};
constexpr int kEntries = 27, kCodeUnit = 8;

constexpr int rows_together(int) { return kOwnRows; }

constexpr int64_t lookup_scratch(int features) {
  return ceil_div(kMostSteps * (kEntries * sizeof(Entry) + kOwnRows * least(features, kCodedColumns)), 4);
}

// Writes codes [columns / kLanes][step][kLanes] for one row against `count` others.
void write_codes(const float* own, const float* other, int count, int64_t features, int columns,
                 uint8_t* codes) {
  constexpr int kUnits = sizeof(Entry) / kCodeUnit;
  const int steps = ceil_div(count, kGroup);
  for (int first = 0; first < count; first += kGroup, other += kGroup * features, codes += kLanes)
    for (int column = 0; column < columns; column += kLanes) {
      const Floats mine = load(own + column);
      Words entry{};
#pragma GCC unroll 3
      for (int r = kGroup - 1; r >= 0; --r) {
        const Floats theirs = first + r < count ? load(other + r * features + column) : mine;
        entry = entry + entry + entry + Words(mine < theirs) - Words(mine > theirs);  // true is -1
      }
      const __m256i code = __m256i((entry + kEntries / 2) * kUnits);
      const __m128i halves =
          _mm_packus_epi32(_mm256_castsi256_si128(code), _mm256_extracti128_si256(code, 1));
      _mm_storeu_si64(codes + column * steps, _mm_packus_epi16(halves, halves));
    }
}

ABG_INLINE Floats add_signed(Floats sum, int digit, Floats x) {
  return digit == 0 ? sum - x : digit == 1 ? sum : sum + x;
}

// Writes tables [step][kEntries] from `count` rows of dZ, and asks for the rows `ahead` elements on.
template <class T>
void write_tables(const T* dz, int64_t stride, int count, int64_t ahead, Entry* tables) {
  for (int first = 0; first < count; first += kGroup, dz += kGroup * stride, tables += kEntries)
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      Floats values[kGroup], none{};
#pragma GCC unroll 3
      for (int r = 0; r < kGroup; ++r) {
        values[r] = first + r < count ? load(dz + r * stride + half * kLanes) : Floats{};
        none += values[r] * 0;  // so that NaN comes through a tie, as it does in a product
        if (half == 0) __builtin_prefetch(dz + r * stride + ahead, 0, 2);
      }
#pragma GCC unroll 27
      for (int e = 0; e < kEntries; ++e) {
        const Floats upper = add_signed(add_signed(none, e / 9, values[2]), e / 3 % 3, values[1]);
        (half ? tables[e].high : tables[e].low) = add_signed(upper, e % 3, values[0]);
      }
    }
}

ABG_INLINE Four sum_lanes_of_each(const Floats (&x)[4]) {
  const Floats first = _mm256_unpacklo_ps(x[0], x[1]) + _mm256_unpackhi_ps(x[0], x[1]);
  const Floats second = _mm256_unpacklo_ps(x[2], x[3]) + _mm256_unpackhi_ps(x[2], x[3]);
  const Floats halves = _mm256_shuffle_ps(first, second, 0x44) + _mm256_shuffle_ps(first, second, 0xEE);
  return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
}

// One row's A for a tile's channels and these `columns`, added to its gradient and to dW.
template <class T>
__attribute__((noinline)) void lookup_strip(const Entry* tables, const uint8_t* codes, int steps,
                                            const FirstLayer<T>& layer, int channel, Span columns,
                                            const float* own, float* grad) {
  const int64_t at = channel * layer.features + columns.first * kLookupTile.channels;
  const T* weight = layer.weight + at;
  float* dw = layer.dw + at;
  const float* const centre = layer.centre;
  for (int64_t column = columns.first; column < columns.last; column += kAtOnce) {
    Entry sums[kAtOnce];
#pragma GCC unroll 4
    for (int c = 0; c < kAtOnce; ++c) sums[c].low = sums[c].high = Floats{};
    const char* table = reinterpret_cast<const char*>(tables);
    const uint8_t* code = codes;
#pragma GCC unroll 3
    for (const uint8_t* last = codes + steps * kLanes; code != last; code += kLanes) {
      const uint32_t four = read<uint32_t>(code);  // loads are the limit
#pragma GCC unroll 4
      for (int c = 0; c < kAtOnce; ++c) {
        size_t place = (four >> 8 * c) & 0xFF;
        sums[c].low += read<Floats>(table + place * kCodeUnit);
        asm("" : "+r"(place));  // or the two would share an address, made by one more instruction
        sums[c].high += read<Floats>(table + place * kCodeUnit + sizeof(Floats));
      }
      table += kEntries * sizeof(Entry);
    }
    codes = column % kLanes ? code - kAtOnce : codes + kAtOnce;  // two turns share a vector's codes

    Floats terms[kAtOnce];
    const Four values = read<Four>(own + column) - read<Four>(centre + column);
#pragma GCC unroll 4
    for (int c = 0; c < kAtOnce; ++c, weight += 2 * kLanes, dw += 2 * kLanes) {
      const float value = values[c];
      terms[c] = sums[c].low * load(weight) + sums[c].high * load(weight + kLanes);
      add_to(dw, sums[c].low * value), add_to(dw + kLanes, sums[c].high * value);
    }
    write(grad + column, read<Four>(grad + column) + sum_lanes_of_each(terms));
  }
}

template <class T>
void look_up_block(const Side<T>& side, const FirstLayer<T>& layer, Span owns, Span others, Span columns,
                   uint32_t* scratch) {
  const int count = others.last - others.first, steps = ceil_div(count, kGroup);
  const int64_t features = layer.features, width = columns.last - columns.first;
  Entry* const tables = reinterpret_cast<Entry*>(scratch);
  const auto codes_of = [&](int64_t a) {
    return reinterpret_cast<uint8_t*>(tables + kMostSteps * kEntries) + (a - owns.first) * steps * width;
  };
  for (int64_t a = owns.first; a < owns.last; ++a)
    write_codes(side.own + a * features + columns.first, side.other + others.first * features + columns.first,
                count, features, width, codes_of(a));
  for (int channel = 0; channel < layer.channels; channel += kLookupTile.channels)
    for (int64_t a = owns.first; a < owns.last; ++a) {
      const T* dz = side.dz + a * side.own_step + others.first * side.other_step + channel;
      write_tables(dz, side.other_step, count, kLookupTile.channels, tables);
      lookup_strip(tables, codes_of(a), steps, layer, channel, columns, side.own + a * features,
                   side.grad + a * features);
    }
}

}  // namespace
}  // namespace abg::cpu
