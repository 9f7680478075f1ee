// Both layers and the score at once, under running statistics. Each block of pairs goes from |s - t| to its
// logits in cache, and each tile is finished in its registers.
#pragma once

#include "products.h"

namespace abg::cpu {
namespace {

// One vector of a layer's channels: its centre, BatchNorm and LeakyReLU.
template <class T>
struct Activation {
  Floats scale, shift;
  Activation(Layer layer, int column) : scale(load(layer.affine + column)) {
    const Floats centre = load(static_cast<const T*>(layer.centre) + column);
    shift = load(layer.affine + layer.weight.columns + column) - centre * scale;
  }
  ABG_INLINE Floats operator()(Floats product) const { return leaky_relu(product * scale + shift); }
};

// The first layer's tile becomes the second's operand.
template <class T>
struct ToHidden {
  const Layer& layer;
  Block<T> hidden;  // from the tile's first row
  int column;
  template <int kVectors>
  ABG_INLINE void operator()(const Strip (&strips)[kVectors]) const {
#pragma GCC unroll 3
    for (int v = 0; v < kVectors; ++v) {
      const Activation<T> active(layer, column + v * kLanes);
#pragma GCC unroll 4
      for (int r = 0; r < kTileRows; r += 2)
        hidden.put(r, column + v * kLanes, active(strips[v][r]), active(strips[v][r + 1]));
    }
  }
};

// The second layer's tile is added to its rows' scores, which are still spread over the lanes.
template <class T>
struct ToScores {
  const Layer& layer;
  const float* weight;
  Floats* scores;
  int column;
  template <int kVectors>
  ABG_INLINE void operator()(const Strip (&strips)[kVectors]) const {
#pragma GCC unroll 3
    for (int v = 0; v < kVectors; ++v) {
      const Activation<T> active(layer, column + v * kLanes);
      const Floats w = load(weight + column + v * kLanes);
#pragma GCC unroll 8
      for (int r = 0; r < kTileRows; ++r) scores[r] += active(strips[v][r]) * w;
    }
  }
};

template <class T>
constexpr int64_t infer_scratch(Layer one, Layer two) {
  return multiply_scratch<T>(one.weight.depth, kAlone) + multiply_scratch<T>(two.weight.depth, kAlone);
}

// Weights that stay in the second-level cache can be read for every few rows, which then stay in the first.
template <class T>
constexpr int infer_rows(Layer one, Layer two) {
  const int64_t weights = int64_t(one.weight.columns) * (one.weight.depth + two.weight.columns);
  if (weights * sizeof(typename Operand<T>::Element) <= 640 << 10) return 16;
  return block_rows<T>(most(one.weight.depth, two.weight.depth), kAlone);
}

// Writes the logits of `count` rows of the hidden layer, at most kAlone.rows.
template <class T>
ABG_INLINE void score_block(Block<T> hidden, int count, const Layer& two, const float* score, float* out) {
  Floats scores[kAlone.rows];
  __builtin_memset(scores, 0, sizeof(Floats) * ceil_div(count, kTileRows) * kTileRows);
  for (int column = 0; column < two.weight.columns; column += panel_columns(two.weight.columns - column))
    hidden.times(two.weight, column, count,
                 [&](int r) { return ToScores<T>{two, score, scores + r, column}; });
  for (int r = 0; r < count; ++r) out[r] = sum_lanes(scores[r]);
}

// Writes the logits of the next `count` of `rows`, at most `infer_rows`.
template <class T, class Rows>
void infer_block(Rows& rows, int count, const Layer& one, const Layer& two, const float* score,
                 uint32_t* scratch, float* out) {
  const Block<T> gaps{scratch, one.weight.depth};
  const Block<T> hidden{scratch + multiply_scratch<T>(one.weight.depth, kAlone), two.weight.depth};
  gaps.form(rows, count);
  for (int column = 0; column < one.weight.columns; column += panel_columns(one.weight.columns - column))
    gaps.times(one.weight, column, count,
               [&](int r) { return ToHidden<T>{one, {hidden.tile_at(r), hidden.depth}, column}; });
  score_block(hidden, count, two, score, out);
}

// Calls task(span, scratch) on spans of at most `step` pairs. No pair depends on another, so a thread that
// is ahead can take more of them.
template <class Task>
void infer_in_steps(int threads, int64_t pairs, Layer one, Layer two, int64_t step, int64_t scratch_words,
                    Task task) {
  const int64_t work = int64_t(one.weight.columns) * (one.weight.depth + two.weight.columns);
  const int parts = parts_for(threads, pairs * work, ceil_div(pairs, kTileRows));
  const PerPart<uint32_t> scratch(parts, scratch_words);
  step = least(step, share(pairs, 0, parts, kTileRows).last);
  int64_t taken = 0;
  each_part(parts, [&](int part) {
    for (int64_t p; (p = __atomic_fetch_add(&taken, step, __ATOMIC_RELAXED)) < pairs;)
      task(Span{p, least(p + step, pairs)}, scratch[part]);
  });
}

}  // namespace
}  // namespace abg::cpu
