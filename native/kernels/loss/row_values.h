#pragma once

namespace coppice::loss {

// What one row of logits gives.
struct RowValues {
  float logprob;
  float entropy;
  float divergence;    // exact KL to a teacher
  float mean_logprob;  // over the vocabulary
};

// Of the loss, with respect to a token's RowValues.
struct Slopes {
  double logprob = 0;
  double entropy = 0;
  double divergence = 0;
};

}  // namespace coppice::loss
