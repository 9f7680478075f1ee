// Dividing a kernel among threads: each part has its own range, scratch and partial sums.
#pragma once

#include <stdlib.h>

#include "kernels.h"
#include "vectors.h"

namespace abg::cpu {
namespace {

// Work is counted in multiply-adds. An element of a sweep takes about as long as this many.
constexpr int64_t kSweepWork = 16;
constexpr int64_t kLeastWork = 1 << 19;  // for a thread: a few µs, which repays calling on it

constexpr int parts_for(int threads, int64_t work, int64_t pieces) {
  return most(1, least(least(threads, pieces), work / kLeastWork));
}

template <class Kernel>
void with_type(Type type, Kernel kernel) {
  type == Type::kFloat32 ? kernel(float{}) : kernel(BFloat16{});
}

inline int64_t pairs_of(PairArgs args) { return int64_t(args.sources) * args.targets; }

struct Span {
  int64_t first, last;
};

// One of `parts` even shares of `total`, cut at multiples of `step`.
constexpr Span share(int64_t total, int part, int parts, int step = 1) {
  const int64_t steps = ceil_div(total, step);
  return {steps * part / parts * step, least(steps * (part + 1) / parts * step, total)};
}

struct Grid {
  int groups, splits;  // of the result, and of the pairs
};

// For a sum over pairs of `size` elements. Threads divide a large result, and the pairs of a small one.
constexpr Grid grid_for(int threads, int64_t pairs, int64_t size, int64_t most_groups, int64_t most_splits) {
  constexpr int64_t kSmall = 128 << 10;  // elements, of which each thread can have a copy in its cache
  threads = parts_for(threads, pairs * size, threads);
  const int groups = size <= kSmall ? 1 : least(threads, most_groups);
  return {groups, int(least(threads / groups, most_splits))};
}

template <class Task>
void each_part(int parts, const Task& task) {
  if (parts == 1) return task(0);
  run_parts(parts, [](const void* context, int part) { (*static_cast<const Task*>(context))(part); }, &task);
}

// `size` elements for each part, none sharing a cache line.
template <class T>
class PerPart {
 public:
  PerPart(int parts, int64_t size)
      : stride_(ceil_div(size, 32) * 32), all_(static_cast<T*>(allocate(sizeof(T) * parts * stride_))) {}
  PerPart(const PerPart&) = delete;
  ~PerPart() { free(all_); }
  T* operator[](int part) const { return all_ + part * stride_; }

 private:
  int64_t stride_;
  T* all_;
};

ABG_INLINE float* zeroed(float* at, int64_t size) {
  return static_cast<float*>(__builtin_memset(at, 0, 4 * size));
}

// Partial sums. The first part writes to `total` itself, and `add_up` adds the others in order.
class Sums {
 public:
  Sums(int parts, int64_t size, float* total)
      : parts_(total ? parts : 1), size_(size), total_(total), others_(parts_ - 1, size) {}
  float* operator[](int part) const { return part == 0 || !total_ ? total_ : others_[part - 1]; }
  float* from_zero(int part) const { return total_ ? zeroed((*this)[part], size_) : nullptr; }

  void add_up() const {
    const int adders = parts_for(parts_, size_ * (parts_ - 1) * kSweepWork, size_ / kMultiple);
    each_part(adders, [&](int adder) {
      const Span span = share(size_, adder, adders, kMultiple);
      for (int part = 1; part < parts_; ++part)
        for (int64_t at = span.first; at < span.last; at += kLanes)
          add_to(total_ + at, load(others_[part - 1] + at));
    });
  }

 private:
  int parts_;
  int64_t size_;
  float* total_;
  PerPart<float> others_;
};

// Divides the pairs among threads, which each call task(span, scratch, sums). A thread's part of `sums`,
// which are [2, columns] or null, begins at zero.
template <class Task>
void divide_pairs(int threads, int64_t pairs, int step, int64_t pair_work, int64_t scratch_words, int columns,
                  float* sums, Task task) {
  const int parts = parts_for(threads, pairs * pair_work, ceil_div(pairs, step));
  const PerPart<uint32_t> scratch(parts, scratch_words);
  const Sums partial(parts, 2 * columns, sums);
  each_part(parts,
            [&](int part) { task(share(pairs, part, parts, step), scratch[part], partial.from_zero(part)); });
  partial.add_up();
}

}  // namespace
}  // namespace abg::cpu
