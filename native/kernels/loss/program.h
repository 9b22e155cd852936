// The part of a loss that visits every token, as flat data that a device can copy and run.
#pragma once

#include <span>

#include "kernels/loss/objective.h"

namespace coppice::loss {

struct Place {
  int token;
  int sequence;
};

// The borrowed values of one signal.
struct ColumnView {
  Level level;
  double constant;                 // at batch level
  std::span<const double> values;  // otherwise

  COPPICE_INLINE double operator[](Place at) const {
    return level == Level::kBatch ? constant : values[level == Level::kToken ? at.token : at.sequence];
  }
};

// Tokens are numbered as in Packing.
struct Program {
  std::span<const TokenTerm> token_terms;
  std::span<const Regularizer> regularizers;
  std::span<const Signal> anchors;      // of the sequence terms
  std::span<const ColumnView> columns;  // by signal; only those that the fields here name have values
  std::span<const int> starts;          // [sequence + 1]
  Signal logprobs;
  Signal entropy;
  Signal divergence;

  COPPICE_INLINE int sequence_count() const { return static_cast<int>(starts.size()) - 1; }
};

// Sums over a term's tokens.
struct TokenTally {
  double loss = 0;
  double tokens = 0;
  double clipped_low = 0;
  double clipped_high = 0;
  double ratio = 0;
  double approximate_kl = 0;  // r - 1 - ln r
  double importance = 0;      // r |weight|
  double importance_squared = 0;
  double first_regularizer = 0;  // without its coefficient

  // Sets each field to combine(field, the same field of `other`).
  template <class Combine>
  COPPICE_INLINE void merge(const TokenTally& other, const Combine& combine) {
    loss = combine(loss, other.loss);
    tokens = combine(tokens, other.tokens);
    clipped_low = combine(clipped_low, other.clipped_low);
    clipped_high = combine(clipped_high, other.clipped_high);
    ratio = combine(ratio, other.ratio);
    approximate_kl = combine(approximate_kl, other.approximate_kl);
    importance = combine(importance, other.importance);
    importance_squared = combine(importance_squared, other.importance_squared);
    first_regularizer = combine(first_regularizer, other.first_regularizer);
  }
};

// Running a program writes every entry.
struct ProgramOutput {
  std::span<RowGradients> gradients;  // [token], of the token terms
  std::span<TokenTally> tallies;      // [token term][sequence]
  std::span<double> gap_sums;         // [anchor][sequence], of logprob - anchor
};

}  // namespace coppice::loss
