// The first layer's float32 products with about half the multiply-adds. For rows a and b in either order,
//
//     |a - b| = b - a + 2 max(a - b, 0)
//
// The first two terms take one product a row, not one a pair. The last is zero wherever a <= b. The rest of
// it goes into lists, and each entry adds one row of the other operand. The tile is sized for AVX2.
#pragma once

#include "../inference.h"
#include "../passes.h"

#if defined(__AVX2__) && !defined(__AVX512F__)
#include "product.h"
#include "weight_grad.h"

namespace abg::cpu {
namespace {

void pack_sparse(int threads, Type, const void* weight, bool transposed, int columns, int depth,
                 void* words) {
  pack_weight(threads, static_cast<const float*>(weight), transposed, columns, depth, sparse_columns,
              static_cast<uint32_t*>(words));
}

void project_sparse(int threads, PairArgs args, Packed weight, Slab slab) {
  const SideProducts sides(threads, args, weight);
  const auto project = [&](Span span, uint32_t* scratch, float* sums) {
    const Keep<float> keep{static_cast<const float*>(slab.centre), static_cast<float*>(slab.out), sums,
                           weight.columns};
    for (int64_t p = span.first; p < span.last; p += kSparseRows)
      SparseBlock(args, p, least(kSparseRows, span.last - p), scratch).times(weight, sides, keep);
  };
  divide_pairs(threads, pairs_of(args), kTileRows, int64_t(weight.columns) * weight.depth,
               SparseBlock::scratch(args.features), weight.columns, slab.sums, project);
}

// The pass by which a block's first layer becomes the second's operand. The last tile repeats the last row.
struct Activate {
  const Layer& layer;
  Block<float> hidden;
  int64_t origin;  // the block's first pair

  ABG_INLINE void operator()(Column values, int64_t first, int count, int column) const {
    const Activation<float> active(layer, column);
    const Block<float> to{hidden.tile_at(first - origin), hidden.depth};
    const auto row = [&](int r) { return active(load(values.row + least(r, count - 1) * values.stride)); };
    for (int r = 0; r < ceil_div(count, kTileRows) * kTileRows; r += 2) to.put(r, column, row(r), row(r + 1));
  }
  ABG_INLINE void prefetch(int64_t, int, int, int) const {}
};

void infer_sparse(int threads, PairArgs args, Layer one, Layer two, const float* score, float* out) {
  const SideProducts sides(threads, args, one.weight);
  const int64_t hidden_words = int64_t(kSparseRows) * two.weight.depth;
  const auto infer = [&](Span span, uint32_t* scratch) {
    const int count = span.last - span.first, step = infer_rows<float>(one, two);
    const Block<float> hidden{scratch, two.weight.depth};
    SparseBlock(args, span.first, count, scratch + hidden_words)
        .times(one.weight, sides, Activate{one, hidden, span.first});
    for (int r = 0; r < count; r += step)
      score_block<float>({hidden.tile_at(r), hidden.depth}, least(step, count - r), two, score,
                         out + span.first + r);
  };
  infer_in_steps(threads, pairs_of(args), one, two, kSparseRows,
                 hidden_words + SparseBlock::scratch(args.features), infer);
}

}  // namespace
}  // namespace abg::cpu

#else

namespace abg::cpu {
constexpr auto pack_sparse = nullptr, project_sparse = nullptr, infer_sparse = nullptr,
               weight_grad_sparse = nullptr;
}

#endif
