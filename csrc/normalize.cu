// The backward pass of E = softmax_j(log_softmax_i(a)), where a = logsigmoid(logits):
//
//   p = sum_j E grad     q = sum_i E (grad - p)     da = E (grad - p) - softmax_i(a) q
#include "common.cuh"

namespace abg {
namespace {

// A warp takes a row.
__global__ __launch_bounds__(kThreads) void row_sums_kernel(EdgeArgs args, float* p) {
  const int64_t i = int64_t(blockIdx.x) * kWarps + threadIdx.y;
  if (i >= args.rows) return;
  float total = 0;
  for (int j = threadIdx.x; j < args.columns; j += kLanes)
    total += args.edges[i * args.columns + j] * args.grad[i * args.columns + j];
  for (int step = kLanes / 2; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
  if (threadIdx.x == 0) p[i] = total;
}

// A block takes kSumRows rows of kLanes columns.
__global__ __launch_bounds__(kThreads) void column_sums_kernel(EdgeArgs args, const float* p, float* q) {
  const int j = blockIdx.x * kLanes + threadIdx.x, begin = blockIdx.y * kSumRows;
  const int end = j < args.columns ? min(begin + kSumRows, args.rows) : 0;
  float total = 0;
  for (int64_t i = begin + threadIdx.y; i < end; i += kWarps)
    total += args.edges[i * args.columns + j] * (args.grad[i * args.columns + j] - p[i]);
  __shared__ float by_warp[kWarps][kLanes];
  by_warp[threadIdx.y][threadIdx.x] = total;
  __syncthreads();
  if (threadIdx.y == 0 && j < args.columns) {
    for (int warp = 1; warp < kWarps; ++warp) total += by_warp[warp][threadIdx.x];
    q[int64_t(blockIdx.y) * args.columns + j] = total;
  }
}

// A block takes kThreads columns of a row.
__global__ __launch_bounds__(kThreads) void logit_grad_kernel(EdgeArgs args, const float* logits,
                                                              const float* normalizers, const float* p,
                                                              const float* q, float* out) {
  const int i = blockIdx.x, j = blockIdx.y * kThreads + threadIdx.x;
  if (j >= args.columns) return;
  const int64_t cell = int64_t(i) * args.columns + j;
  const float x = logits[cell], small = expf(-fabsf(x));
  const float a = fminf(x, 0.0f) - log1pf(small);
  const float da = args.edges[cell] * (args.grad[cell] - p[i]) - expf(a - normalizers[j]) * q[j];
  out[cell] = da * (x < 0 ? 1.0f : small) / (1.0f + small);
}

}  // namespace

cudaError_t row_sums(EdgeArgs args, float* p, cudaStream_t stream) {
  return launch(row_sums_kernel, dim3(ceil_div(args.rows, kWarps)), dim3(kLanes, kWarps), 0, stream, args, p);
}

cudaError_t column_sums(EdgeArgs args, const float* p, float* q, cudaStream_t stream) {
  const dim3 grid(ceil_div(args.columns, kLanes), ceil_div(args.rows, kSumRows));
  return launch(column_sums_kernel, grid, dim3(kLanes, kWarps), 0, stream, args, p, q);
}

cudaError_t logit_grad(EdgeArgs args, const float* logits, const float* normalizers, const float* p,
                       const float* q, float* out, cudaStream_t stream) {
  const dim3 grid(args.rows, ceil_div(args.columns, kThreads));
  return launch(logit_grad_kernel, grid, dim3(kThreads), 0, stream, args, logits, normalizers, p, q, out);
}

}  // namespace abg
