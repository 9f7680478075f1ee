// x Wᵀ for each source and each target row x, exactly enough for their differences.
//
// Two rows can be far closer to each other than to zero. So the sums are in double, and each is kept as a
// float and the float that corrects it.
#pragma once

#include "../parts.h"
#include "lists.h"

namespace abg::cpu {
namespace {

using Doubles = double __attribute__((vector_size(4 * kLanes)));

// [depth][columns] of a weight, from `column`.
struct Panel {
  const float* words;
  int column, columns;
  Panel(Packed weight, int column)
      : words(static_cast<const float*>(weight.words) + int64_t(column) * weight.depth),
        column(column),
        columns(sparse_columns(weight.columns - column)) {}
  ABG_INLINE const float* row(int feature) const { return words + int64_t(feature) * columns; }
};

// The targets follow the sources.
ABG_INLINE const float* side_row(PairArgs args, int64_t row) {
  if (row < args.sources) return static_cast<const float*>(args.source) + row * args.features;
  return static_cast<const float*>(args.target) + (row - args.sources) * args.features;
}

class SideProducts {
 public:
  SideProducts(int threads, PairArgs args, Packed weight)
      : rows_(int64_t(args.sources) + args.targets), all_(1, rows_ * weight.columns) {
    const int parts = parts_for(threads, 2 * rows_ * weight.columns * weight.depth, ceil_div(rows_, kRows));
    each_part(parts, [&](int part) {
      for (int column = 0; column < weight.columns; column += sparse_columns(weight.columns - column))
        fill(args, Panel(weight, column), share(rows_, part, parts, kRows));
    });
  }

  // out = the panel's columns of (row a - row b) Wᵀ.
  ABG_INLINE void subtract(const Panel& panel, int64_t a, int64_t b, float* out) const {
    const double *x = at(panel, a), *y = at(panel, b);
    for (int c = 0, columns = panel.columns; c < columns; c += kLanes, x += kLanes, y += kLanes)
      store(out + c,
            (read<Floats>(x) - read<Floats>(y)) + (read<Floats>(x + kHalf) - read<Floats>(y + kHalf)));
  }

 private:
  static constexpr int kRows = 6, kHalf = kLanes / 2;
  int64_t rows_;
  PerPart<double> all_;

  ABG_INLINE double* at(const Panel& panel, int64_t row) const {
    return all_[0] + rows_ * panel.column + row * panel.columns;
  }

  static ABG_INLINE Doubles widened(Four x) { return _mm256_cvtps_pd(x); }

  void fill(PairArgs args, const Panel& panel, Span rows) const {
    double *const begin = at(panel, rows.first), *const end = at(panel, rows.last);
    __builtin_memset(begin, 0, (end - begin) * sizeof(double));
    for (int first = 0; first < args.features; first += kListed) {
      const int depth = least(kListed, args.features - first);
      for (int64_t row = rows.first; row < rows.last; row += kRows) {
        const int count = least(kRows, rows.last - row);
        double x[kRows][kListed];
        for (int r = 0; r < kRows; ++r) {
          const float* from = side_row(args, row + least(r, count - 1)) + first;
          for (int k = 0; k < depth; k += kHalf) write(x[r] + k, widened(read<Four>(from + k)));
          if (first + depth < args.features) fetch(from + depth, kListed);
        }
        for (int column = 0; column < panel.columns; column += kLanes)
          add_tile(x, panel.row(first) + column, panel.columns, depth, count, at(panel, row) + column);
      }
    }
    for (double* sum = begin; sum < end; sum += kLanes) {
      Four parts[2][2];
      for (int half = 0; half < 2; ++half) {
        const Doubles exact = read<Doubles>(sum + half * kHalf);
        parts[0][half] = _mm256_cvtpd_ps(exact);
        parts[1][half] = _mm256_cvtpd_ps(exact - widened(parts[0][half]));
      }
      __builtin_memcpy(sum, parts, sizeof parts);
    }
  }

  static ABG_INLINE void add_tile(const double (&x)[kRows][kListed], const float* weight, int stride,
                                  int depth, int count, double* out) {
    Doubles sums[kRows][2] = {};
    for (int k = 0; k < depth; ++k, weight += stride) {
      const Doubles left = widened(read<Four>(weight)), right = widened(read<Four>(weight + kHalf));
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) sums[r][0] += x[r][k] * left, sums[r][1] += x[r][k] * right;
    }
#pragma GCC unroll 12
    for (int e = 0; e < 2 * kRows; ++e) {
      double* to = out + e / 2 * stride + e % 2 * kHalf;
      if (e / 2 < count) write(to, read<Doubles>(to) + sums[e / 2][e % 2]);
    }
  }
};

}  // namespace
}  // namespace abg::cpu
