#pragma once

#include <span>

#include "kernels/loss/signals.h"

namespace coppice::loss {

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

  void operator+=(const TokenTally& other);
};

// Adds one sequence's part of the term to `slopes`, which has an entry for each token of the batch.
TokenTally add_token_term(const TokenTerm& term, const Objective& objective, const Signals& signals,
                          const Packing& packing, int sequence, std::span<Slopes> slopes);

// For a local objective: adds one token's slopes, before the logits have given any live signal.
void add_local_slopes(const TokenTerm& term, const Signals& signals, Place at, double logprob,
                      Slopes& slopes);

}  // namespace coppice::loss
