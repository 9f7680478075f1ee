// What Python can run on a CPU. kernels.cpp is compiled once for each instruction set.
//
// Arrays are contiguous, T is float or bfloat16, and widths are multiples of 16. Work is divided by the
// number of threads alone, and partial sums are added in a fixed order, so results repeat bit for bit.
#pragma once

#include <cstddef>

#include "../args.h"

namespace abg::cpu {

// Calls task(context, part) for each part, on PyTorch's threads.
void run_parts(int parts, void (*task)(const void* context, int part), const void* context);
// Aligned to a cache line. Throws if there is no memory.
void* allocate(size_t bytes);

// Throws. For an index that a layer of the wrong width would send astray.
[[noreturn]] void refuse_width();

// A weight [columns, depth], as `pack` lays it out.
struct Packed {
  const void* words;
  int columns, depth;
};

// leaky_relu((x weightᵀ - centre) scale + shift)
struct Layer {
  Packed weight;
  const void* centre;   // T [columns]
  const float* affine;  // [2, columns]
};

// Where a forward product goes: out = product - centre.
struct Slab {
  const void* centre;  // T [columns], or null for zeros
  void* out;           // T [pairs, columns]
  float* sums;         // [2, columns] of out and its square, or null
};

// The sums of c = sign(s - t) dX, over j and negated over i. Source and target are float here.
struct SideGrads {
  float* ds;
  float* dt;
};

// The rows or the columns of a matrix that dropout keeps.
struct Axis {
  const int64_t* kept;  // or null for the first `count`
  int count;
  int whole, compact;  // the sizes with all of them, and with those kept and padding
};

struct Moments {
  float *mean, *var;
};

struct Tile {
  int channels, features;
};

struct Kernels {
  int packed_bytes;  // of one bfloat16 weight
  Tile lookup_tile;  // zeros where there are no lookups

  // Between the passes. `table` is a stage's, [9, channels].
  // centre (T) = the mean of the rows of z (T), which is then taken from them.
  void (*recentre)(int threads, Type type, void* z, int rows, int channels, void* centre);
  // From moments [2, channels] about `centre` over `pairs`. Without them it writes `centre`, a T [channels].
  void (*settle)(int threads, Type type, float* table, int channels, const float* moments, int64_t pairs,
                 void* centre, float eps);
  // Normalises sums [2, channels] and writes terms [3, channels]. `pairs` is 0 under running statistics.
  void (*norm_terms)(int threads, float* table, int channels, int64_t pairs, bool scored, float* sums,
                     float* terms);
  // Moves the kept channels of a norm's `running` statistics towards a batch's over `pairs`.
  void (*track)(int threads, Moments running, Moments batch, Axis channels, int64_t pairs, float momentum);
  // out (T) = the kept part of x, or with `back` x put where that was taken from. The rest is zeros.
  // As float, out may have any width.
  void (*rearrange)(int threads, Type type, const float* x, Axis rows, Axis columns, bool back, void* out);

  // Single sweeps, which stand on either side of a library's products.
  void (*fill_gaps)(int threads, PairArgs args, void* gaps);
  void (*activate)(int threads, NormArgs args, void* active);
  void (*keep)(int threads, Type type, const void* product, int64_t pairs, int columns, Slab slab);
  void (*score)(int threads, NormArgs args, const float* weight, float* out);
  // sums: [2, channels] of u and u z. active: T [pairs, channels] or null.
  void (*norm_sums)(int threads, NormArgs args, float* sums, void* active);
  // out = terms[0] u + terms[1] z + terms[2]. It may be grad itself.
  void (*norm_grad)(int threads, NormArgs args, const float* terms, void* out);
  void (*reduce_by_sign)(int threads, PairArgs args, const void* dx, SideGrads out);

  // Our own products, with the sweeps folded in. `weight` is T [columns, depth], or its transpose.
  void (*pack)(int threads, Type type, const void* weight, bool transposed, int columns, int depth,
               void* words);
  void (*linear)(int threads, Type type, const void* x, int64_t pairs, Packed weight, Slab slab);
  void (*project)(int threads, PairArgs args, Packed weight, Slab slab);
  void (*hidden)(int threads, NormArgs args, Packed weight, Slab slab);
  // out [pairs]: project, hidden and score, with nothing stored in between.
  void (*infer)(int threads, PairArgs args, Layer one, Layer two, const float* score, float* out);
  // norm_sums of carried = args.grad weightᵀ, where grad is T [pairs, weight.depth].
  void (*carry_sums)(int threads, NormArgs args, Packed weight, float* sums, void* carried);
  // dw [rows, channels] = args.gradᵀ activations, where grad is T [pairs, rows].
  void (*hidden_weight_grad)(int threads, NormArgs args, int rows, float* dw);
  // dw [rows, features] = dzᵀ |s - t|.
  void (*weight_grad)(int threads, PairArgs args, const void* dz, int rows, float* dw);
  void (*input_grad)(int threads, PairArgs args, const void* dz, Packed weight, SideGrads out);
  // Both of those by table lookups, or null without AVX2. The weight (T) and dw are [rows, features], cut
  // into tiles of `lookup_tile` that follow each other row by row.
  void (*look_up_grads)(int threads, PairArgs args, const void* dz, const void* weight, int rows,
                        SideGrads out, float* dw);

  // Sparse forms of those with |s - t| in them. For float alone, and null except with AVX2.
  decltype(pack) pack_sparse;
  decltype(project) project_sparse;
  decltype(infer) infer_sparse;
  // dw [features, rows] += 2 max(s - t, 0)ᵀ dz. The target is transposed, and padded with infinity.
  decltype(weight_grad) weight_grad_sparse;
};

// `baseline` is NEON on aarch64 and SSE2 on x86-64. The others exist on x86-64 only.
extern const Kernels baseline, avx2, avx512, avx512_bf16;

}  // namespace abg::cpu
