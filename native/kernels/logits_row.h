#pragma once

#include "core/views.h"
#include "kernels/loss/row_values.h"

namespace coppice {

// Which exact KL divergence a row reports.
struct Divergence {
  bool forward;  // KL(teacher || policy), else KL(policy || teacher)
  // With a contrast, as in AlignDistil, the teacher's logits y become y + a (y - contrast), where
  // a = extrapolation * sum |softmax y - softmax contrast| + min_extrapolation. The KL is divided by a.
  float extrapolation;
  float min_extrapolation;
};

// One row's way from logits to RowValues and, while it is still in the cache, on to its gradient.
struct LogitsRow {
  Matrix logits;  // the row is the first; a second is only prefetched
  int token;
  float temperature;
  bool wants_mean;
  Matrix teacher;  // one row; null data for none
  Matrix contrast;
  Divergence divergence;

  void* gradient;  // of the logits' dtype, and may be the logits; null for none
  loss::Slopes (*slopes)(const void* context, const loss::RowValues& values);
  const void* context;
};

}  // namespace coppice
