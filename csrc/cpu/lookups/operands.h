// What both kinds of lookup work on.
#pragma once

#include "../parts.h"

namespace abg::cpu {
namespace {

constexpr int kGroup = 3;  // rows whose signs choose one entry of a table

// The rows of one side, against those of the other. dZ's row for the pair (a, b) is a · own_step +
// b · other_step elements on.
template <class T>
struct Side {
  const float *own, *other;
  int owns, others;
  const T* dz;
  int64_t own_step, other_step;
  float* grad;
};

// What the gradients of both sides share. The weight and dW are in tiles, as kernels.h describes them.
template <class T>
struct FirstLayer {
  const T* weight;
  const float* centre;  // of the rows, so that an offset which both sides share does not cancel in dW
  float* dw;
  int channels;
  int64_t features;
};

// Adds what the pairs of these `owns` and `others` give to these `columns` of the side's gradient and dW.
// Each kind of table defines it, with the limits on those three and on its scratch.
template <class T>
void look_up_block(const Side<T>& side, const FirstLayer<T>& layer, Span owns, Span others, Span columns,
                   uint32_t* scratch);

}  // namespace
}  // namespace abg::cpu
