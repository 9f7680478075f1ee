// The elementwise passes, each written once. They take the rows of a stored matrix in `sweep`, and those
// of a product that is still in the first-level cache in `multiply`.
//
// pass(values, first, count, column) handles one vector's columns of `count` rows from row `first`, where
// `values` stands. Per-channel constants and sums then stay in registers.
// pass.prefetch(first, count, column, columns) asks for the memory that it will touch.
#pragma once

#include "rows.h"

namespace abg::cpu {
namespace {

// out = values - centre, with the sums of out and of its square.
template <class T>
struct Keep {
  const T* centre;
  T* out;
  float* sums;
  int64_t width;

  template <class Rows>
  ABG_INLINE void operator()(Rows values, int64_t first, int count, int column) const {
    const Floats middle = centre ? load(centre + column) : Floats{};
    const int64_t stride = width;
    T* to = out + first * stride + column;
    Floats sum{}, squares{};
#pragma GCC unroll 8
    for (int r = 0; r < count; ++r, values.next(), to += stride) {
      const Floats z = values(column) - middle;
      store(to, z);
      sum += z, squares += z * z;
    }
    if (sums) add_to(sums + column, sum), add_to(sums + stride + column, squares);
  }

  ABG_INLINE void prefetch(int64_t first, int count, int column, int columns) const {
    for (int r = 0; r < count; ++r) fetch(out + (first + r) * width + column, columns);
  }
};

enum class Also { kNothing, kActivations, kValues };

// The sums of u and of u z, where u = values · leaky_relu'(y). `kAlso` says what `out` is given.
template <class T, Also kAlso>
struct NormSums {
  const T* z;
  const float* affine;
  T* out;
  float* sums;
  int64_t width;

  template <class Rows>
  ABG_INLINE void operator()(Rows values, int64_t first, int count, int column) const {
    const auto [z, affine, out, sums, width] = *this;
    const Floats scale = load(affine + column), shift = load(affine + width + column);
    Floats sum{}, products{};
#pragma GCC unroll 8
    for (int64_t r = 0, at = first * width + column; r < count; ++r, values.next(), at += width) {
      const Floats value = values(column), stored = load(z + at), y = stored * scale + shift;
      const Floats u = through_leaky_relu(value, y);
      sum += u, products += u * stored;
      if (kAlso == Also::kActivations) store(out + at, leaky_relu(y));
      if (kAlso == Also::kValues) store(out + at, value);
    }
    add_to(sums + column, sum), add_to(sums + width + column, products);
  }

  ABG_INLINE void prefetch(int64_t first, int count, int column, int columns) const {
    for (int64_t r = 0, at = first * width + column; r < count; ++r, at += width)
      fetch(z + at, columns), fetch(out + at, columns);
  }
};

// out = terms[0] u + terms[1] z + terms[2]
template <class T>
struct NormGrad {
  const T* z;
  const float *affine, *terms;
  T* out;
  int64_t width;

  template <class Rows>
  ABG_INLINE void operator()(Rows values, int64_t first, int count, int column) const {
    const auto [z, affine, terms, out, width] = *this;
    const Floats scale = load(affine + column), shift = load(affine + width + column);
    const Floats a = load(terms + column), b = load(terms + width + column),
                 c = load(terms + 2 * width + column);
#pragma GCC unroll 8
    for (int64_t r = 0, at = first * width + column; r < count; ++r, values.next(), at += width) {
      const Floats stored = load(z + at), u = through_leaky_relu(values(column), stored * scale + shift);
      store(out + at, a * u + (b * stored + c));
    }
  }
};

// With c = sign(s - t) · values: ds += Σ_j c and dt -= Σ_i c.
struct BySign {
  const float *source, *target;
  float *ds, *dt;
  int targets;
  int64_t width;

  template <class Rows>
  ABG_INLINE void operator()(Rows values, int64_t first, int count, int column) const {
    const auto [source, target, ds, dt, targets, width] = *this;
    int64_t own = first / targets * width + column;
    for (int j = first % targets; count > 0; j = 0, own += width) {
      const int run = least(count, targets - j);
      const Floats s = load(source + own);
      Floats sum{};
      for (int64_t r = 0, other = j * width + column; r < run; ++r, values.next(), other += width) {
        const Floats c = sign_of_gap(s, load(target + other)) * values(column);
        sum += c;
        store(dt + other, load(dt + other) - c);
      }
      add_to(ds + own, sum);
      count -= run;
    }
  }

  ABG_INLINE void prefetch(int64_t first, int count, int column, int columns) const {
    for (int r = 0, j = first % targets; r < count; ++r, j = j + 1 == targets ? 0 : j + 1)
      fetch(target + j * width + column, columns), fetch(dt + j * width + column, columns);
  }
};

constexpr int kSweptRows = 8;  // at a time: few enough streams for the prefetcher

// Runs `pass` on rows `first` to `last` of a matrix.
template <class Rows, class Pass>
void sweep(Rows rows, int columns, int64_t first, int64_t last, const Pass pass) {
  for (int64_t p = first; p < last; p += kSweptRows) {
    const Rows values = rows.from(p);
    if (last - p >= kSweptRows) {
      for (int column = 0; column < columns; column += kLanes) pass(values, p, kSweptRows, column);
    } else {
      for (int column = 0; column < columns; column += kLanes) pass(values, p, last - p, column);
    }
  }
}

}  // namespace
}  // namespace abg::cpu
