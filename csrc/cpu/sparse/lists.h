// The positive entries of a matrix as lists, and their product with a dense one.
#pragma once

#include "../vectors.h"

namespace abg::cpu {
namespace {

constexpr int kSparseRows = 96;              // of the listed matrix at a time, which share a dense piece
constexpr int kListed = 64;                  // depth at a time: a piece of 24 KiB stays in the first cache
constexpr int kSparseColumns = 12 * kLanes;  // of a piece: one row's sums fill 12 of 16 registers

// The columns of the next piece, when `left` remain. A narrow one would wait on its own sums.
constexpr int sparse_columns(int left) {
  return ceil_div(left / kMultiple, ceil_div(left, kSparseColumns)) * kMultiple;
}

// For each mask of lanes, the numbers of those that are set, a byte each.
struct SetLanes {
  uint64_t of[1 << kLanes] = {};
  constexpr SetLanes() {
    for (int mask = 0; mask < 1 << kLanes; ++mask)
      for (int lane = kLanes; lane--;)
        if (mask >> lane & 1) of[mask] = of[mask] << 8 | lane;
  }
};
constexpr SetLanes kSetLanes;

// 2 max(x, 0), for up to kSparseRows by kListed of x.
class Lists {
 public:
  // Rows are listed in order. x(k) is the vector at k.
  template <class Row>
  ABG_INLINE void list(int row, int depth, Row x) {
    if (row == 0) starts_[0] = 0;
    int64_t end = starts_[row];
#pragma GCC unroll 8
    for (int64_t k = 0; k < kListed; k += kLanes) {
      if (k >= depth) break;
      const Floats value = x(k);
      const unsigned mask = _mm256_movemask_ps(Floats(value > 0));
      const uint64_t lanes = kSetLanes.of[mask];
      const __m256i order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(lanes));
      store(values_ + end, _mm256_permutevar8x32_ps(value + value, order));
      write(places_ + end, lanes + k * 0x0101010101010101);
      end += __builtin_popcount(mask);
    }
    starts_[row + 1] = end;
  }

  // sums [rows, stride] += this · piece [depth, columns]. ahead(row) is called before each row.
  template <int kVectors = kSparseColumns / kLanes, class Ahead>
  __attribute__((noinline)) void add_product(int rows, const float* piece, int columns, float* sums,
                                             int64_t stride, Ahead ahead) const {
    if constexpr (kVectors * kLanes > kMultiple)
      if (columns < kVectors * kLanes)
        return add_product<kVectors - kMultiple / kLanes>(rows, piece, columns, sums, stride, ahead);
    for (int64_t row = 0, at = 0; row < rows; ++row, sums += stride) {
      ahead(row);
      Floats own[kVectors] = {};
      for (const int64_t end = starts_[row + 1]; at < end; ++at) {
        const Floats value = splat(values_[at]);
        const float* dense = piece + int64_t(places_[at]) * kVectors * kLanes;
        asm("" : "+r"(dense));  // else each load would take an index register too
#pragma GCC unroll 12
        for (int v = 0; v < kVectors; ++v) own[v] += value * load(dense + v * kLanes);
      }
#pragma GCC unroll 12
      for (int v = 0; v < kVectors; ++v) add_to(sums + v * kLanes, own[v]);
    }
  }

 private:
  float values_[kSparseRows * kListed + kLanes];  // whole vectors are written at the end
  uint8_t places_[kSparseRows * kListed + kLanes];
  uint16_t starts_[kSparseRows + 1];
};

// Asks for `kLines` cache lines.
template <int kLines>
ABG_INLINE void fetch_lines(const float* at) {
#pragma GCC unroll 8
  for (int line = 0; line < kLines; ++line) __builtin_prefetch(at + 16 * line, 0, 2);
}

}  // namespace
}  // namespace abg::cpu
