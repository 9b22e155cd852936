// A loss that starts from logits, or from the hidden states behind them.
#pragma once

#include <optional>
#include <span>

#include "core/error.h"
#include "core/views.h"
#include "kernels/logits_gradient.h"
#include "kernels/loss/packing.h"

namespace coppice {

// Logits with a row for each token of the batch, masked or not: `rows`, or rows * head^T.
struct LogitsSource {
  Matrix rows;
  std::optional<Matrix> head;  // [vocabulary, width]; on the CPU only

  int vocab_size() const { return head ? head->rows : rows.cols; }
};

// Matrices and gradients are device memory; `tokens` is host memory.
struct LogitsProblem {
  LogitsSource policy;
  std::optional<LogitsSource> teacher;
  std::optional<LogitsSource> contrast;
  Divergence divergence;
  std::span<const int> tokens;
  float temperature;
  bool wants_mean;
  double gradient_scale;

  // Like policy.rows. Logits keep their dtype, and may be overwritten in place; hidden states get float32.
  void* row_gradient;
  float* head_gradient;  // added to; null to skip
  size_t chunk_bytes;    // the most logits to hold at once, when they have to be computed

  int head_count() const;
  // Throws unless the shapes fit the batch and its tokens are in the vocabulary.
  void check(const loss::Packing& packing) const;
  Error non_finite(int row) const;
};

}  // namespace coppice
