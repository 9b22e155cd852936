#pragma once

#include "core/philox.h"
#include "core/views.h"

namespace coppice::cpu {

struct GaussianResult {
  float logprob;
  float entropy;
};

// Draws actions[0 ... cols - 1] from one row's diagonal Gaussian. `log_stds` has that row too, or one for
// all. The logprob is that of the actions as rounded, and is not finite if an input or an action is not.
GaussianResult sample_gaussian(const Matrix& means, const Matrix& log_stds, int row, const RandomKey& key,
                               float* actions);

}  // namespace coppice::cpu
