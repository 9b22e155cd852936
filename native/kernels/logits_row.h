#pragma once

#include "core/views.h"
#include "kernels/logits_gradient.h"

namespace coppice {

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
  loss::RowGradients (*find_gradients)(const void* context, const loss::RowValues& values);
  const void* context;
  Softmax* softmax;  // unless null, set before `find_gradients` is called
};

}  // namespace coppice
