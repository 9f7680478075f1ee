// All three gradients of Z = |s - t| Wᵀ by table lookups, in about half the time of their two products.
//
// With A[i, h, d] = Σ_j sign(s[i, d] - t[j, d]) dZ[i, j, h], and B the same with the sides exchanged,
//
//     ds[i, d] = Σ_h W[h, d] A    dt[j, d] = Σ_h W[h, d] B    dW[h, d] = Σ_i s[i, d] A + Σ_j t[j, d] B
//
// A is a product with a matrix of -1, 0 and 1. A group of three values of dZ has 27 signed sums. They go
// into a table, which serves every d, and the signs become a code, which serves every h. A step looks up
// one code.
#pragma once

#include "operands.h"

#if defined(__AVX512F__)
#include "registers.h"
#elif defined(__AVX2__)
#include "cache.h"
#endif

namespace abg::cpu {
namespace {

#if defined(__AVX2__)

// Fills these `columns` of the gradient of the side's rows `owns`, and adds their share to dW.
template <class T>
void look_up(const Side<T>& side, const FirstLayer<T>& layer, Span owns, Span columns, uint32_t* scratch) {
  constexpr int kRows = kStepRows<T>;
  const int steps = ceil_div(side.others, kRows), chunks = ceil_div(steps, kMostSteps);
  const int together = rows_together(ceil_div(steps, chunks));
  const int64_t width = columns.last - columns.first, blocks = ceil_div(width, kCodedColumns);
  for (int64_t a = owns.first; a < owns.last; ++a)
    zeroed(side.grad + a * layer.features + columns.first, width);
  for (int block = 0; block < blocks; ++block) {
    const Span within = share(width, block, blocks, kLanes);
    const Span coded{columns.first + within.first, columns.first + within.last};
    for (int chunk = 0; chunk < chunks; ++chunk)
      for (int64_t a = owns.first; a < owns.last; a += together)
        look_up_block(side, layer, {a, least(a + together, owns.last)},
                      share(side.others, chunk, chunks, kRows), coded, scratch);
  }
}

// Threads divide the columns while each keeps enough to repay its tables, and then the rows.
void look_up_grads(int threads, PairArgs args, const void* dz, const void* weight, int rows, SideGrads out,
                   float* dw) {
  const int64_t n = args.sources, m = args.targets, d = args.features;
  const auto *source = static_cast<const float*>(args.source),
             *target = static_cast<const float*>(args.target);
  const PerPart<float> centre(1, d);
  zeroed(centre[0], d);
  for (int64_t at = 0; at < n * d; at += d)
    for (int column = 0; column < d; column += kLanes)
      add_to(centre[0] + column, load(source + at + column) * (1.f / n));

  threads = parts_for(threads, n * m * rows * d, threads);
  int groups = most(1, least(threads, d / kLeastColumns));
  while (threads % groups) --groups;
  const int splits = least(threads / groups, least(n, m));
  const PerPart<uint32_t> scratch(groups * splits, lookup_scratch(d));
  const Sums partial(splits, rows * d, dw);
  with_type(args.type, [&](auto element) {
    using T = decltype(element);
    const Side<T> sides[] = {
        {source, target, args.sources, args.targets, static_cast<const T*>(dz), m * rows, rows, out.ds},
        {target, source, args.targets, args.sources, static_cast<const T*>(dz), rows, m * rows, out.dt}};
    each_part(groups * splits, [&](int part) {
      const int split = part / groups;
      const Span columns = share(d, part % groups, groups, kLanes);
      const FirstLayer<T> layer{static_cast<const T*>(weight), centre[0], partial[split], rows, d};
      for (int row = 0; row < rows; row += kLookupTile.channels)
        zeroed(layer.dw + row * d + columns.first * kLookupTile.channels,
               (columns.last - columns.first) * kLookupTile.channels);
      for (const Side<T>& side : sides)
        look_up(side, layer, share(side.owns, split, splits), columns, scratch[part]);
    });
  });
  partial.add_up();
}

#else

constexpr Tile kLookupTile = {};
constexpr auto look_up_grads = nullptr;

#endif

}  // namespace
}  // namespace abg::cpu
