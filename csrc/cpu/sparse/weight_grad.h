// dWᵀ += 2 max(s - t, 0)ᵀ dZ. A list is one feature's, over a few runs of a source's targets.
#pragma once

#include "../parts.h"
#include "lists.h"

namespace abg::cpu {
namespace {

// One source with up to a vector of targets.
struct Run {
  int source, target;
};

// Adds the `features` of the runs in `span`. args.target is [features, targets up to a multiple of 16].
inline void add_runs(PairArgs args, const float* dz, int channels, Span span, Span features, float* pieces,
                     float* dw) {
  const auto *source = static_cast<const float*>(args.source),
             *target = static_cast<const float*>(args.target);
  const int64_t per_source = ceil_div(args.targets, kLanes),
                stride = ceil_div(args.targets, kMultiple) * kMultiple;
  const int count = span.last - span.first;
  Lists lists;
  Run runs[kListed / kLanes];
  for (int k = 0; k < count; ++k) {
    const Run run =
        runs[k] = {int((span.first + k) / per_source), int((span.first + k) % per_source * kLanes)};
    for (int lane = 0; lane < least(kLanes, args.targets - run.target); ++lane) {
      const float* row = dz + (int64_t(run.source) * args.targets + run.target + lane) * channels;
      for (int column = 0, columns; column < channels; column += columns) {
        columns = sparse_columns(channels - column);
        float* to = pieces + column * kListed + (k * kLanes + lane) * columns;
        for (int c = 0; c < columns; c += kLanes) store(to + c, load(row + column + c));
      }
    }
  }
  for (int64_t first = features.first; first < features.last; first += kSparseRows) {
    const int rows = least(kSparseRows, features.last - first);
    for (int r = 0; r < rows; ++r)
      lists.list(r, count * kLanes, [&, d = first + r](int k) {
        const Run run = runs[k / kLanes];
        return source[int64_t(run.source) * args.features + d] - load(target + d * stride + run.target);
      });
    for (int column = 0, columns; column < channels; column += columns) {
      columns = sparse_columns(channels - column);
      float* sums = dw + first * channels + column;
      lists.add_product(rows, pieces + column * kListed, columns, sums, channels,
                        [=](int64_t row) { fetch_lines<kSparseColumns / 16>(sums + (row + 2) * channels); });
    }
  }
}

void weight_grad_sparse(int threads, PairArgs args, const void* dz, int rows, float* dw) {
  constexpr int kRuns = kListed / kLanes;
  const int64_t runs = args.sources * ceil_div(args.targets, kLanes), size = int64_t(rows) * args.features;
  const Grid grid =
      grid_for(threads, pairs_of(args), size, ceil_div(args.features, kSparseRows), ceil_div(runs, kRuns));
  const int groups = grid.groups, splits = grid.splits;
  const PerPart<float> pieces(groups * splits, int64_t(kListed) * rows);
  const Sums partial(splits, size, dw);
  each_part(groups * splits, [&](int part) {
    const int split = part / groups;
    float* sums = partial[split];
    const Span own = share(runs, split, splits, kRuns),
               features = share(args.features, part % groups, groups);
    if (split) zeroed(sums + features.first * rows, (features.last - features.first) * rows);
    for (int64_t first = own.first; first < own.last; first += kRuns)
      add_runs(args, static_cast<const float*>(dz), rows, {first, least(first + kRuns, own.last)}, features,
               pieces[part], sums);
  });
  partial.add_up();
}

}  // namespace
}  // namespace abg::cpu
