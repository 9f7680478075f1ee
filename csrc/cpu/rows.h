// Matrices with a row for each pair, read from memory or formed on the way.
//
// Each is a cursor: `rows(column)` is a vector of the present row, `next()` steps to the next row, and
// `from(p)` is a copy moved on by p rows. `prefetch` asks for what some columns of the row will read.
#pragma once

#include "vectors.h"

namespace abg::cpu {
namespace {

template <class T>
struct Stored {
  const T* row;
  int64_t stride;
  Stored(const void* first, int64_t stride) : row(static_cast<const T*>(first)), stride(stride) {}
  ABG_INLINE Floats operator()(int column) const { return load(row + column); }
  ABG_INLINE void next() { row += stride; }
  ABG_INLINE void prefetch(int column, int columns) const { fetch(row + column, columns); }
  ABG_INLINE Stored from(int64_t p) const { return {row + p * stride, stride}; }
};

// One value a row, in every column.
struct PerPair {
  const float* row;
  ABG_INLINE Floats operator()(int) const { return splat(*row); }
  ABG_INLINE void next() { ++row; }
  ABG_INLINE PerPair from(int64_t p) const { return {row + p}; }
};

// |s - t|
template <class T>
struct Gaps {
  const T *source, *target;
  int targets, features, j = 0;
  ABG_INLINE Floats operator()(int column) const {
    return magnitude(load(source + column) - load(target + int64_t(j) * features + column));
  }
  ABG_INLINE void next() {
    if (++j == targets) j = 0, source += features;
  }
  ABG_INLINE void prefetch(int column, int columns) const {
    fetch(target + int64_t(j) * features + column, columns);
  }
  ABG_INLINE Gaps from(int64_t p) const {
    return {source + (j + p) / targets * features, target, targets, features, int((j + p) % targets)};
  }
};

// leaky_relu(z · scale + shift)
template <class T>
struct Activations {
  Stored<T> z;
  const float* affine;
  ABG_INLINE Floats operator()(int column) const {
    return leaky_relu(z(column) * load(affine + column) + load(affine + z.stride + column));
  }
  ABG_INLINE void next() { z.next(); }
  ABG_INLINE void prefetch(int column, int columns) const { z.prefetch(column, columns); }
  ABG_INLINE Activations from(int64_t p) const { return {z.from(p), affine}; }
};

// The rows of a stored matrix that belong to a window of the targets: `width` of every `targets`.
template <class T>
struct Window {
  Stored<T> rows;
  int width, targets, j = 0;
  ABG_INLINE Floats operator()(int column) const { return rows(column); }
  ABG_INLINE void next() {
    rows.next();
    if (++j == width) j = 0, rows = rows.from(targets - width);
  }
  ABG_INLINE void prefetch(int column, int columns) const { rows.prefetch(column, columns); }
  ABG_INLINE Window from(int64_t p) const {
    const int new_j = (j + p) % width;
    return {rows.from((j + p) / width * targets + new_j - j), width, targets, new_j};
  }
};

}  // namespace
}  // namespace abg::cpu
