// Where top-k and top-p cut a row, found without sorting it.
#pragma once

#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA {

// Keep every key above `key`, and the first `ties` that equal it.
struct Cutoff {
  float key;
  int ties;
  double kept;  // their number, or their sum
};

// In both, `padded_count` is in whole vectors and `work` holds padded_count + kLanes floats.

// The k largest. `logits` is padded with -Inf, which is never kept.
Cutoff top_k_cutoff(const float* logits, int padded_count, int k, float* work);

// The fewest largest weights that sum to `target`, which is above 0. `weights` lie in [0, 1], sum to
// `total`, and are padded with 0, which is never kept.
Cutoff top_p_cutoff(const float* weights, int padded_count, double total, double target, float* work);

}  // namespace coppice::COPPICE_ISA
