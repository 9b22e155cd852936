// Losses that start from logits, or from the hidden states behind them.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/cpu/kernel_table.h"
#include "kernels/loss/loss.h"

namespace coppice::cpu {

// Logits with a row for each token of the batch, masked or not: `rows`, or rows * head^T.
struct LogitsSource {
  Matrix rows;
  std::optional<Matrix> head;  // [vocabulary, width]

  int vocab_size() const { return head ? head->rows : rows.cols; }
};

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
};

// Evaluates `loss`, writes the gradients, and returns each unmasked token's values.
//
// A local objective takes one pass: a row goes from logits to gradient while it is in the cache. Any other
// needs all logprobs first, and so a pass before that.
std::vector<loss::RowValues> logits_loss(const KernelTable& kernels, const LogitsProblem& problem,
                                         loss::Loss& loss, int threads);

}  // namespace coppice::cpu
