// What Python can launch. Python allocates and checks every array; these functions only fill them.
//
// Arrays are contiguous and 16-byte aligned, and their widths are multiples of 32. Sums over blocks
// are left as partial sums for the caller to add up: with no atomics, results repeat bit for bit.
#pragma once

#include <cuda_runtime.h>

#include "args.h"

namespace abg {

constexpr int kSumRows = 256;      // rows behind one partial sum of norm_sums and column_sums
constexpr int kTargetTile = 64;    // target rows behind one partial sum of ds
constexpr int kInputTile = 128;    // features a block owns in ds and dt
constexpr int kWeightTile = 256;   // features a block owns in dW
constexpr int kChannelTile = 128;  // channels a block owns in dW and in hidden_sums
constexpr int kHiddenTile = 256;   // channels a block owns in hidden_grad

// The backward pass of BatchNorm and LeakyReLU.
// sums: [ceil(pairs / kSumRows), 2, channels] of u and u z. active: T [pairs, channels] or null.
cudaError_t norm_sums(NormArgs args, float* sums, void* active, cudaStream_t stream);
// out = terms[0] u + terms[1] z + terms[2]. It may be grad itself.
cudaError_t norm_grad(NormArgs args, const float* terms, void* out, cudaStream_t stream);

// The second layer's backward pass, fused for sm_90 and half types.
struct HiddenArgs {
  Type type;
  const void* dz2;      // T [pairs, channels2]
  const void* z1;       // T [pairs, channels1]
  const float* affine;  // [2, channels1]
  int pairs, channels1, channels2;
};
// sums: [splits, 2, channels1, channels2], the products of dz2 with the slope and with slope z1.
cudaError_t hopper_hidden_sums(HiddenArgs args, float* sums, int splits, cudaStream_t stream);
// norm_grad of dz2 W2. weight: T [channels1, channels2], where row 8 a + 2 b + c of every 32 holds
// channel 8 b + 2 a + c. out: T [pairs, channels1].
cudaError_t hopper_hidden_grad(HiddenArgs args, const void* weight, const float* terms, void* out, int splits,
                               cudaStream_t stream);

// Partial sums of c = sign(s - t) dX, over j and negated over i. Source and target are float here:
// rounding them first would turn near ties into zeros.
struct InputGrads {
  float* ds;  // [ceil(targets / kTargetTile), sources, features]
  float* dt;  // [splits, targets, features]
  int splits;
};

// The portable form, on either side of a library product. gaps, dx: T [sources, targets, features].
cudaError_t fill_gaps(PairArgs args, void* gaps, cudaStream_t stream);
cudaError_t reduce_by_sign(PairArgs args, const void* dx, InputGrads out, cudaStream_t stream);

// The fused form, for sm_90 and half types. dz: T [sources, targets, channels].
// dw: [splits, features, channels]. weight: T [features, channels].
cudaError_t hopper_weight_grad(PairArgs args, const void* dz, int channels, float* dw, int splits,
                               cudaStream_t stream);
cudaError_t hopper_input_grad(PairArgs args, const void* dz, const void* weight, int channels, InputGrads out,
                              cudaStream_t stream);

// The backward pass of the double normalisation. Any width will do.
struct EdgeArgs {
  const float* grad;   // [rows, columns]
  const float* edges;  // [rows, columns]
  int rows, columns;
};
// p: [rows]. q: [ceil(rows / kSumRows), columns] from column_sums, and [columns] for logit_grad.
cudaError_t row_sums(EdgeArgs args, float* p, cudaStream_t stream);
cudaError_t column_sums(EdgeArgs args, const float* p, float* q, cudaStream_t stream);
cudaError_t logit_grad(EdgeArgs args, const float* logits, const float* normalizers, const float* p,
                       const float* q, float* out, cudaStream_t stream);

}  // namespace abg
