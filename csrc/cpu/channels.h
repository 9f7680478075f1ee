// The short work between the passes. In PyTorch it is some hundred operations, each of which costs more to
// start than to do. The formulas are explained at their twins, in abg_fast/edges/stage.py and
// abg_fast/row_layers.py.
#pragma once

#include "parts.h"

namespace abg::cpu {
namespace {

template <class T>
void recentre_rows(T* z, int rows, int64_t channels, T* centre) {
  for (int c = 0; c < channels; c += kLanes) {
    Floats sum{};
    for (int r = 0; r < rows; ++r) sum += load(z + r * channels + c);
    store(centre + c, sum / float(rows));
    const Floats rounded = load(centre + c);
    for (int r = 0; r < rows; ++r) store(z + r * channels + c, load(z + r * channels + c) - rounded);
  }
}

// The rows of a stage's table.
struct Table {
  float *w, *beta, *gamma, *mean, *var, *offset, *to_unit, *scale, *shift;
  Table(float* first, int channels)
      : w(first),
        beta(w + channels),
        gamma(beta + channels),
        mean(gamma + channels),
        var(mean + channels),
        offset(var + channels),
        to_unit(offset + channels),
        scale(to_unit + channels),
        shift(scale + channels) {}
};

template <class T>
void settle_table(Table table, int channels, const float* moments, int64_t pairs, T* centre, float eps) {
  for (int c = 0; c < channels; c += kLanes) {
    if (moments) {
      const Floats offset = load(moments + c) / float(pairs);
      const Floats var = load(moments + channels + c) / float(pairs) - offset * offset;
      store(table.offset + c, offset);
      store(table.var + c, var < 0 ? Floats{} : var);
      store(table.mean + c, offset + load(centre + c));
    } else {
      store(centre + c, load(table.mean + c));
      store(table.offset + c, load(table.mean + c) - load(centre + c));
    }
  }
  for (int c = 0; c < channels; ++c) {
    table.to_unit[c] = 1 / __builtin_sqrtf(table.var[c] + eps);
    table.scale[c] = table.gamma[c] * table.to_unit[c];
    table.shift[c] = table.beta[c] - table.offset[c] * table.scale[c];
  }
}

void norm_terms(int, float* first_row, int channels, int64_t pairs, bool scored, float* sums, float* terms) {
  const Table table(first_row, channels);
  for (int c = 0; c < channels; c += kLanes) {
    const Floats offset = load(table.offset + c), to_unit = load(table.to_unit + c);
    const Floats sum_u = load(sums + c), sum_uz = (load(sums + channels + c) - offset * sum_u) * to_unit;
    const Floats a = scored ? load(table.scale + c) * load(table.w + c) : load(table.scale + c);
    const Floats b = pairs ? -a * sum_uz / float(pairs) * to_unit : Floats{};
    store(sums + channels + c, sum_uz);
    store(terms + c, a);
    store(terms + channels + c, b);
    store(terms + 2 * channels + c, pairs ? -a * sum_u / float(pairs) - b * offset : Floats{});
  }
}

// The place among all of the k-th that is kept.
ABG_INLINE int place_of(Axis axis, int k) {
  const int64_t place = axis.kept ? axis.kept[k] : k;
  if (place < 0 || place >= axis.whole || k >= axis.compact) refuse_width();
  return place;
}

void track(int, Moments running, Moments batch, Axis channels, int64_t pairs, float momentum) {
  const float unbias = double(pairs) / (pairs - 1);
  for (int k = 0; k < channels.count; ++k) {
    const int c = place_of(channels, k);
    running.mean[c] = (1 - momentum) * running.mean[c] + momentum * batch.mean[k];
    running.var[c] = (1 - momentum) * running.var[c] + momentum * unbias * batch.var[k];
  }
}

// For each place of the result along an axis, the place that it comes from, or -1 for a zero.
void map_axis(Axis axis, bool back, int* from) {
  for (int place = 0; place < (back ? axis.whole : axis.compact); ++place) from[place] = -1;
  for (int k = 0; k < axis.count; ++k) {
    const int whole = place_of(axis, k);
    from[back ? whole : k] = back ? k : whole;
  }
}

template <class T>
void rearrange_matrix(int threads, const float* x, Axis rows, Axis columns, bool back, T* out) {
  const int64_t height = back ? rows.whole : rows.compact, width = back ? columns.whole : columns.compact;
  const int64_t stride = back ? columns.compact : columns.whole;
  const PerPart<int> maps(2, most(height, width));
  map_axis(rows, back, maps[0]);
  map_axis(columns, back, maps[1]);
  const int64_t in_order = columns.kept ? 0 : columns.count / kLanes * kLanes;
  const int parts = parts_for(threads, height * width * kSweepWork, height);
  const PerPart<float> gathered(parts, width);
  each_part(parts, [&](int part) {
    const Span span = share(height, part, parts);
    const int *const row_from = maps[0], *const column_from = maps[1];
    for (int64_t r = span.first; r < span.last; ++r) {
      T* const to = out + r * width;
      if (row_from[r] < 0) {
        __builtin_memset(to, 0, sizeof(T) * width);
        continue;
      }
      const float* const row = x + row_from[r] * stride;
      for (int c = 0; c < in_order; c += kLanes) store(to + c, load(row + c));
      float* const rest = sizeof(T) == 4 ? reinterpret_cast<float*>(to) : gathered[part];
      for (int c = in_order; c < width; ++c) {
        const uint32_t bits = read<uint32_t>(row + most(column_from[c], 0));
        write(rest + c, bits & ~uint32_t(column_from[c] >> 31));  // a branch would often be mispredicted
      }
      if (sizeof(T) < 4)
        for (int c = in_order; c < width; c += kLanes) store(to + c, load(rest + c));
    }
  });
}

}  // namespace
}  // namespace abg::cpu
