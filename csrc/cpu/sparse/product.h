// Z = |s - t| Wᵀ for a block of pairs. Each pair takes the order of its rows that lists fewer features.
#pragma once

#include "../products.h"
#include "sides.h"

namespace abg::cpu {
namespace {

class SparseBlock {
 public:
  static constexpr int64_t scratch(int features) {
    return ceil_div(features, kListed) * sizeof(Lists) / sizeof(uint32_t);
  }

  // Lists `count` pairs from `first`, at most kSparseRows.
  SparseBlock(PairArgs args, int64_t first, int count, uint32_t* scratch)
      : lists_(reinterpret_cast<Lists*>(scratch)), first_(first), count_(count), depth_(args.features) {
    for (int r = 0; r < count; ++r) {
      const int64_t i = (first + r) / args.targets, j = args.sources + (first + r) % args.targets;
      const bool exchange = mostly_above(side_row(args, i), side_row(args, j));
      a_[r] = exchange ? j : i, b_[r] = exchange ? i : j;
      const float *a = side_row(args, a_[r]), *b = side_row(args, b_[r]);
      Lists* lists = lists_;
      for (int left = depth_; left > 0; left -= kListed, a += kListed, b += kListed, ++lists)
        lists->list(r, left, [=](int k) { return load(a + k) - load(b + k); });
    }
  }

  // Runs `pass` on the product.
  template <class Pass>
  void times(Packed weight, const SideProducts& sides, const Pass& pass) const {
    constexpr int kAtOnce = 16;  // rows, which stay in the first-level cache from one column to the next
    alignas(64) float sums[kSparseRows * kSparseColumns];
    for (int column = 0; column < weight.columns; column += sparse_columns(weight.columns - column)) {
      const Panel panel(weight, column);
      const int columns = panel.columns;
      for (int r = 0; r < count_; ++r) sides.subtract(panel, b_[r], a_[r], sums + r * columns);
      for (int first = 0; first < depth_; first += kListed) {
        const int last = least(first + kListed, depth_);
        const int from = int64_t(first) * count_ / depth_, to = int64_t(last) * count_ / depth_;
        pass.prefetch(first_ + from, to - from, column, columns);
        add_piece(lists_[first / kListed], panel.row(first), panel.row(last), columns, sums);
      }
      for (int r = 0; r < count_; r += kAtOnce)
        for (int lane = 0; lane < columns; lane += kLanes)
          pass(Column{sums + r * columns + lane, columns}, first_ + r, least(kAtOnce, count_ - r),
               column + lane);
    }
  }

 private:
  Lists* lists_;
  int64_t first_;
  int count_, depth_;
  int64_t a_[kSparseRows], b_[kSparseRows];

  bool mostly_above(const float* a, const float* b) const {
    Words lead{};
    for (int column = 0; column < depth_; column += kLanes) {
      const Floats x = load(a + column), y = load(b + column);
      lead += Words(x < y) - Words(x > y);  // true is -1
    }
    int total = 0;
    for (int lane = 0; lane < kLanes; ++lane) total += int(lead[lane]);
    return total > 0;
  }

  void add_piece(const Lists& lists, const float* piece, const float* next, int columns, float* sums) const {
    constexpr int kShare = kListed * kSparseColumns / kSparseRows;  // of the next piece, for each row
    lists.add_product(count_, piece, columns, sums, columns,
                      [=](int64_t row) { fetch_lines<kShare / 16>(next + row * kShare); });
  }
};

}  // namespace
}  // namespace abg::cpu
