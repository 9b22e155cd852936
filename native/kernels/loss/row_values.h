#pragma once

#include "core/inline.h"

namespace coppice::loss {

// What one row of logits gives.
struct RowValues {
  float logprob;
  float entropy;
  float divergence;    // exact KL to a teacher
  float mean_logprob;  // over the vocabulary
};

// Of the loss, with respect to a token's RowValues.
struct RowGradients {
  double logprob = 0;
  double entropy = 0;
  double divergence = 0;

  COPPICE_INLINE RowGradients times(double scale) const {
    return {logprob * scale, entropy * scale, divergence * scale};
  }
};

}  // namespace coppice::loss
