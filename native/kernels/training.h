// The arguments of Backend's operations for training.
#pragma once

#include <span>

#include "core/views.h"
#include "kernels/logits_gradient.h"
#include "kernels/loss/program.h"
#include "kernels/loss/row_values.h"

namespace coppice {

// A token of the loss.
struct LossToken {
  int id;        // in the vocabulary
  int index;     // as loss::Packing numbers it
  int sequence;  // of the batch
};

// One row of logits, and the tokens that it predicts. Sequences with a common prefix share the row.
struct LossRow {
  std::span<const LossToken> tokens;
  float temperature;
  Matrix teacher;   // one row of logits in host memory; null data for none
  Matrix contrast;  // the same
};

// The gradient of the loss with respect to each token's values. Exactly one of the two is given.
struct TokenGradients {
  const loss::Program* local_program;         // computes it from the token's logprob
  std::span<const loss::RowGradients> known;  // by token index
};

// A chunk of logits, from which come its tokens' values and, with `gradients`, its own gradient in place.
struct LogitsChunk {
  Rows logits;
  Rows teacher_logits;  // null data for none; else it stands for each LossRow::teacher
  std::span<const LossRow> rows;
  Divergence divergence;
  bool wants_mean;
  const TokenGradients* gradients;  // may be null
};

// One update, as torch's AdamW after clip_grad_norm_.
struct AdamWStep {
  double learning_rate;
  double beta1;
  double beta2;
  double epsilon;
  double weight_decay;
  double max_gradient_norm;  // a larger gradient is scaled down to it
  int step;                  // from 1
};

// Device arrays of `count` floats each.
struct AdamWArrays {
  size_t count;
  const float* gradients;
  float* values;
  float* means;    // running, of the gradients
  float* squares;  // running mean of their squares
};

}  // namespace coppice
