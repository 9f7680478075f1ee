// Both layers and the score at once, under running statistics. Each block of pairs goes from |s - t| to its
// logits in cache, and the first product's pass packs the second's operand.
#pragma once

#include "products.h"

namespace abg::cpu {
namespace {

// One vector of a layer's channels: its centre, BatchNorm and LeakyReLU.
template <class T>
struct Activation {
  Floats centre, scale, shift;
  Activation(Layer layer, int column)
      : centre(load(static_cast<const T*>(layer.centre) + column)),
        scale(load(layer.affine + column)),
        shift(load(layer.affine + layer.weight.columns + column)) {}
  ABG_INLINE Floats operator()(Floats product) const {
    return leaky_relu((product - centre) * scale + shift);
  }
};

template <class T>
constexpr int64_t infer_scratch(Layer one, Layer two) {
  return multiply_scratch<T>(one.weight.depth, kAlone) + multiply_scratch<T>(two.weight.depth, kAlone);
}

template <class T, class Rows>
void infer_rows(Rows rows, Layer one, Layer two, const float* score, Span span, uint32_t* scratch,
                float* out) {
  const Block<T> gaps{scratch, one.weight.depth};
  const Block<T> hidden{scratch + multiply_scratch<T>(one.weight.depth, kAlone), two.weight.depth};
  const int step = block_rows<T>(most(gaps.depth, hidden.depth), kAlone);
  const auto nothing = [](int, int, int) {};
  rows = rows.from(span.first);
  for (int64_t p = span.first; p < span.last; p += step) {
    const int count = least(step, span.last - p);
    gaps.form(rows, count);
    hidden.clear_after(count);
    gaps.times(one.weight, count, nothing, [=](Column values, int column) {
      const Activation<T> active(one, column);
      const Block<T> block = hidden;
      for (int r = 0, rows = count; r < rows; ++r, values.next())
        block.put(r, column, active(values(column)));
    });
    Floats sums[kMostBlockRows] = {};
    hidden.times(two.weight, count, nothing, [&](Column values, int column) {
      const Activation<T> active(two, column);
      const Floats weight = load(score + column);
      for (int r = 0, rows = count; r < rows; ++r, values.next()) sums[r] += active(values(column)) * weight;
    });
    for (int r = 0; r < count; ++r) out[p + r] = sum_lanes(sums[r]);
  }
}

}  // namespace
}  // namespace abg::cpu
