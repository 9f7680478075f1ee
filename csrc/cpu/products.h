// Matrix products whose operands are formed while they are packed, so that none reaches memory.
//
// One register tile serves all of them. It works in 32-bit words: a float, or two bfloat16 that follow
// each other in depth where the processor has a dot product for those.
#pragma once

#include "parts.h"
#include "rows.h"

namespace abg::cpu {
namespace {

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kTileRows = 8;  // with kTileVectors, 24 of 32 registers
#else
constexpr int kTileRows = 4;  // 12 of 16
#endif
constexpr int kTileVectors = 3;
constexpr int kPanel = kTileVectors * kLanes;  // columns of a full tile
constexpr int kChunk = kMultiple;              // elements of depth between a tile's loop tests

// How operands of type T enter a product.
template <class T>
struct Operand {
  using Element = float;
  static constexpr int kPerWord = 1;
  static ABG_INLINE Floats rounded(Floats x) { return sizeof(T) == 4 ? x : Floats(upper_halves(x)); }
  static ABG_INLINE Words interleave(Floats x, Floats) { return Words(rounded(x)); }
  static ABG_INLINE uint32_t word(const T* at) {
    return sizeof(T) == 4 ? read<uint32_t>(at) : uint32_t(*at) << 16;
  }
  static ABG_INLINE Floats dot(Floats sum, Words a, Words b) { return sum + Floats(a) * Floats(b); }
};

#if defined(__AVX512BF16__)
template <>
struct Operand<BFloat16> {
  using Element = BFloat16;
  static constexpr int kPerWord = 2;
  static ABG_INLINE Words join(Floats low, Floats high) { return Words(_mm512_cvtne2ps_pbh(high, low)); }
  static ABG_INLINE Words interleave(Floats even, Floats odd) {
    const Words order = Words{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001 + (16 << 16);
    return Words(_mm512_permutexvar_epi16(__m512i(order), __m512i(join(even, odd))));
  }
  static ABG_INLINE uint32_t word(const BFloat16* at) { return read<uint32_t>(at); }
  static ABG_INLINE Floats dot(Floats sum, Words a, Words b) {
    return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
  }
};
#endif

template <class T>
constexpr int kChunkWords = kChunk / Operand<T>::kPerWord;

// The columns of the next panel, when `left` remain. Two and two are faster than three and one.
constexpr int panel_columns(int left) { return left == 4 * kLanes ? 2 * kLanes : least(left, kPanel); }

// The left operand's order. kByRows: [chunk][tile row][word]. kByDepth: [word][kMultiple rows].
enum class Order { kByRows, kByDepth };

// One vector's columns of a tile.
using Strip = Floats[kTileRows];

// Where a tile goes: c = a b, or c += a b.
template <bool kAdd>
struct ToMemory {
  float* c;
  int64_t stride;
  template <int kVectors>
  ABG_INLINE void operator()(const Strip (&strips)[kVectors]) const {
#pragma GCC unroll 24
    for (int e = 0; e < kTileRows * kVectors; ++e) {
      const int r = e / kVectors, v = e % kVectors;
      float* to = c + r * stride + v * kLanes;
      store(to, kAdd ? load(to) + strips[v][r] : strips[v][r]);
    }
  }
};

// Gives `finish` the strips of a b over `chunks` of depth, where b is [word][kVectors · kLanes].
template <class T, Order kOrder, int kVectors, class Finish>
__attribute__((noinline)) void tile_of(const uint32_t* a, const uint32_t* b, int chunks,
                                       const Finish& finish) {
  constexpr int kWords = kChunkWords<T>;
  constexpr int kRowStep = kOrder == Order::kByRows ? kWords : 1;
  constexpr int kWordStep = kOrder == Order::kByRows ? 1 : kMultiple;
  constexpr int kChunkStep = kWords * (kOrder == Order::kByRows ? kTileRows : kMultiple);
  Strip sums[kVectors];
#pragma GCC unroll 24
  for (int e = 0; e < kTileRows * kVectors; ++e) {
    const int r = e / kVectors, v = e % kVectors;
    sums[v][r] = Floats{};
    if constexpr (kOrder == Order::kByDepth) __builtin_prefetch(finish.c + r * finish.stride + v * kLanes, 1);
  }
  do {
#pragma GCC unroll 4
    for (int k = 0; k < kWords; ++k) {
      Words right[kVectors];
#pragma GCC unroll 3
      for (int v = 0; v < kVectors; ++v) right[v] = read<Words>(b + (k * kVectors + v) * kLanes);
#pragma GCC unroll 8
      for (int r = 0; r < kTileRows; ++r) {
        const Words left = read<uint32_t>(a + r * kRowStep + k * kWordStep) + Words{};
#pragma GCC unroll 3
        for (int v = 0; v < kVectors; ++v) sums[v][r] = Operand<T>::dot(sums[v][r], left, right[v]);
      }
    }
    a += kChunkStep, b += kWords * kVectors * kLanes;
  } while (--chunks);
  const Finish own = finish;  // which no store can then change
  own(sums);
}

template <class T, Order kOrder, class Finish>
ABG_INLINE void tile(int columns, const uint32_t* a, const uint32_t* b, int chunks, const Finish& finish) {
  if (columns == 3 * kLanes) return tile_of<T, kOrder, 3>(a, b, chunks, finish);
  if (columns == 2 * kLanes) return tile_of<T, kOrder, 2>(a, b, chunks, finish);
  tile_of<T, kOrder, 1>(a, b, chunks, finish);
}

// A tile's last piece of depth, which joins the earlier ones on its way to `finish`.
template <class Finish>
struct WithEarlier {
  const float* earlier;  // [kTileRows][kPanel]
  Finish finish;
  template <int kVectors>
  ABG_INLINE void operator()(const Strip (&strips)[kVectors]) const {
    Strip totals[kVectors];
#pragma GCC unroll 24
    for (int e = 0; e < kTileRows * kVectors; ++e) {
      const int r = e / kVectors, v = e % kVectors;
      totals[v][r] = strips[v][r] + load(earlier + r * kPanel + v * kLanes);
    }
    finish(totals);
  }
};

// A tile of any depth. Floats are summed in pieces: in one sum over 4,096 features, rounding would pile up
// to nearly three times a library's.
template <class T, class Finish>
ABG_INLINE void deep_tile(int columns, const uint32_t* a, const uint32_t* b, int chunks,
                          const Finish& finish) {
  constexpr int kPiece = 512 / kChunk;
  if constexpr (sizeof(T) == 4) {
    if (chunks > kPiece) {
      alignas(64) float earlier[kTileRows * kPanel] = {};
      for (; chunks > kPiece;
           chunks -= kPiece, a += kPiece * kChunk * kTileRows, b += kPiece * kChunk * columns)
        tile<T, Order::kByRows>(columns, a, b, kPiece, ToMemory<true>{earlier, kPanel});
      return tile<T, Order::kByRows>(columns, a, b, chunks, WithEarlier<Finish>{earlier, finish});
    }
  }
  tile<T, Order::kByRows>(columns, a, b, chunks, finish);
}

// Packs `count` rows as the depth of an operand, with zeros up to a whole chunk. The vector at `column` of
// word k goes to place(k, column).
template <class T, class Rows, class Place>
ABG_INLINE void pack_depth(Rows rows, int count, int first, int last, Place place) {
  using Op = Operand<T>;
  int k = 0;
  for (; (k + 1) * Op::kPerWord <= count; ++k, rows.next()) {
    const Rows even = rows;
    if (Op::kPerWord == 2) rows.next();
    for (int c = first; c < last; c += kLanes) write(place(k, c), Op::interleave(even(c), rows(c)));
  }
  for (; k < ceil_div(count, kChunk) * kChunkWords<T>; ++k) {
    const bool odd_one = k * Op::kPerWord < count;
    for (int c = first; c < last; c += kLanes)
      write(place(k, c), odd_one ? Op::interleave(rows(c), Floats{}) : Words{});
  }
}

// One panel of the right operand, [word][columns], from rows that run along its depth.
template <class T, class Rows>
void pack_panel(Rows rows, int count, int first, int columns, uint32_t* panel) {
  pack_depth<T>(rows, count, first, first + columns,
                [=](int k, int column) { return panel + int64_t(k) * columns + (column - first); });
}

// The same from a weight [columns, depth].
template <class T>
void pack_panel_of_rows(const T* weight, int depth, int columns, uint32_t* panel) {
  constexpr int kStep = Operand<T>::kPerWord, kWords = kChunkWords<T>;
  for (int first = 0; first < depth; first += kChunk, panel += kWords * columns)
    for (int c = 0; c < columns; ++c)
      for (int k = 0; k < kWords; ++k)
        panel[k * columns + c] = Operand<T>::word(weight + int64_t(c) * depth + first + k * kStep);
}

// Threads divide the panels of a weight [columns, depth]. width(left) is that of the next panel.
template <class T, class Width>
void pack_weight(int threads, const T* weight, bool transposed, int columns, int depth, Width width,
                 uint32_t* words) {
  const int parts = parts_for(threads, int64_t(columns) * depth * kSweepWork, ceil_div(columns, kPanel));
  each_part(parts, [&](int part) {
    const Span own = share(columns, part, parts);  // the panels that begin here
    for (int column = 0, count; column < own.last; column += count) {
      count = width(columns - column);
      if (column < own.first) continue;
      uint32_t* panel = words + int64_t(column) * depth / Operand<T>::kPerWord;
      if (transposed) {
        pack_panel<T>(Stored<T>(weight, columns), depth, column, count, panel);
      } else {
        pack_panel_of_rows(weight + int64_t(column) * depth, depth, count, panel);
      }
    }
  });
}

// ---- rows · weightᵀ

// With a narrow weight, `rows` keeps a block in the first-level cache. With a wide one, `bytes` leaves room
// in the second for a panel.
struct BlockLimits {
  int rows, bytes;
};
constexpr BlockLimits kWithPass = {48, 256 << 10};  // a pass's slabs go through the caches too
constexpr BlockLimits kAlone = {96, 384 << 10};

template <class T>
constexpr int block_rows(int depth, BlockLimits limits = kWithPass) {
  const int rows = limits.bytes / (depth * sizeof(typename Operand<T>::Element));
  return least(most(rows / kTileRows, 2) * kTileRows, limits.rows);
}

template <class T>
constexpr int64_t multiply_scratch(int depth, BlockLimits limits = kWithPass) {
  return int64_t(block_rows<T>(depth, limits)) * depth / Operand<T>::kPerWord;
}

// One vector's columns of a block's product.
struct Column {
  const float* row;
  int stride = kPanel;
  ABG_INLINE Floats operator()(int) const { return load(row); }
  ABG_INLINE void next() { row += stride; }
};

// A block of rows as the left operand of a product.
template <class T>
struct Block {
  using Op = Operand<T>;
  uint32_t* words;
  int depth;

  uint32_t* tile_at(int row) const { return words + int64_t(row) * (depth / Op::kPerWord); }

  // Of an even row and the next.
  ABG_INLINE void put(unsigned row, unsigned column, Floats even, Floats odd) const {
    auto* at = reinterpret_cast<typename Op::Element*>(tile_at(row - row % kTileRows)) +
               column / kChunk * kChunk * kTileRows + row % kTileRows * kChunk + column % kChunk;
    if constexpr (Op::kPerWord == 2) {
      write(at, Op::join(even, odd));
    } else {
      store(at, Op::rounded(even)), store(at + kChunk, Op::rounded(odd));
    }
  }

  // Takes the next `count` of `rows`. The last tile is filled up with the last of them.
  template <class Rows>
  ABG_INLINE void form(Rows& rows, int count) const {
    const Block block = *this;
    Rows odd = rows;
    for (int r = 0; r < ceil_div(count, kTileRows) * kTileRows; r += 2) {
      if (r < count) odd = rows, rows.next();
      const Rows even = odd;
      if (r + 1 < count) odd = rows, rows.next();
      for (int column = 0; column < block.depth; column += kChunk)
        for (int lane = column; lane < column + kChunk; lane += kLanes)
          block.put(r, lane, even(lane), odd(lane));
    }
  }

  // Multiplies `count` rows by the panel of `weight` at `column`. finish_at(row) says where each tile goes.
  template <class FinishAt>
  ABG_INLINE void times(Packed weight, int column, int count, FinishAt finish_at) const {
    const int columns = panel_columns(weight.columns - column);
    const uint32_t* panel =
        static_cast<const uint32_t*>(weight.words) + int64_t(column) * (depth / Op::kPerWord);
    for (int r = 0; r < count; r += kTileRows)
      deep_tile<T>(columns, tile_at(r), panel, depth / kChunk, finish_at(r));
  }
};

// Runs `pass` on rows `first` to `last` of the product.
template <class T, class Rows, class Pass>
void multiply(Rows rows, Packed weight, int64_t first, int64_t last, uint32_t* scratch, const Pass pass) {
  const Block<T> block{scratch, weight.depth};
  const int step = block_rows<T>(weight.depth);
  rows = rows.from(first);
  for (int64_t p = first; p < last; p += step) {
    const int count = least(step, last - p);
    block.form(rows, count);

    alignas(64) float product[kWithPass.rows * kPanel];
    for (int column = 0, columns; column < weight.columns; column += columns) {
      columns = panel_columns(weight.columns - column);
      // While a tile computes, memory brings what its pass will touch, and a share of the next block.
      const int from = int64_t(column) * weight.depth / weight.columns;
      const int to = int64_t(column + columns) * weight.depth / weight.columns;
      Rows ahead = rows;
      block.times(weight, column, count, [&](int r) {
        const int own = least(kTileRows, count - r);
        pass.prefetch(p + r, own, column, columns);
        if (p + step + r + own <= last)
          for (int k = 0; k < own; ++k, ahead.next()) ahead.prefetch(from, to - from);
        return ToMemory<false>{product + r * kPanel, kPanel};
      });
      for (int lane = 0; lane < columns; lane += kLanes)
        pass(Column{product + lane}, p, count, column + lane);
    }
  }
}

// ---- leftᵀ · right, summed over pairs

constexpr int kDepthWords = 160;   // a panel of 30 KiB stays in the first-level cache
constexpr int kLeftColumns = 896;  // at a time: 560 KiB stay in the second

constexpr int64_t outer_scratch(int left_columns) {
  return kDepthWords * (least(left_columns, kLeftColumns) + kPanel);
}

// Fills the `span` of columns of out [left_columns, stride] with the sum over `pairs`.
template <class T, class Left, class Right>
void outer_sum(Left left, int left_columns, Right right, Span span, Span pairs, uint32_t* scratch, float* out,
               int64_t stride) {
  constexpr int kPairs = kDepthWords * Operand<T>::kPerWord;
  uint32_t *panel = scratch, *block = scratch + kDepthWords * kPanel;
  for (int top = 0; top < left_columns; top += kLeftColumns) {
    const int bottom = least(top + kLeftColumns, left_columns);
    const auto place = [=](int k, int row) {
      return block + (row - top) / kMultiple * kDepthWords * kMultiple + k * kMultiple + row % kMultiple;
    };
    for (int64_t p = pairs.first; p < pairs.last; p += kPairs) {
      const int count = least(kPairs, pairs.last - p);
      pack_depth<T>(left.from(p), count, top, bottom, place);
      for (int column = span.first, columns; column < span.last; column += columns) {
        columns = panel_columns(span.last - column);
        pack_panel<T>(right.from(p), count, column, columns, panel);
        const int chunks = ceil_div(count, kChunk);
        for (int row = top; row < bottom; row += kTileRows) {
          float* c = out + row * stride + column;
          if (p == pairs.first) {
            tile<T, Order::kByDepth>(columns, place(0, row), panel, chunks, ToMemory<false>{c, stride});
          } else {
            tile<T, Order::kByDepth>(columns, place(0, row), panel, chunks, ToMemory<true>{c, stride});
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace abg::cpu
