// What every device works out about a row of logits.
#pragma once

#include <cfloat>

#include "core/inline.h"

namespace coppice {

// A float32 sum over a whole vocabulary would be off by parts in a thousand. So sums run in float32 within
// a stretch of this many tokens, and in float64 across stretches.
constexpr int kStretchTokens = 512;

// A token's weight is exp((logit - maximum) / temperature), so the best has 1.
struct Softmax {
  float maximum;
  float scale;  // 1 / temperature
  double total;
  double log_total;
  float entropy;

  // False if the row holds NaN or +Inf, or nothing but -Inf.
  COPPICE_INLINE bool finite() const { return total >= 1; }
  COPPICE_INLINE float log_weight(float logit) const { return (logit - maximum) * scale; }
  COPPICE_INLINE float logprob(float logit) const {
    return static_cast<float>(log_weight(logit) - log_total);
  }
};

// Temperature 0 counts as 1.
COPPICE_INLINE float scale_for(float temperature) {
  return temperature > 0 ? lesser(1 / temperature, FLT_MAX) : 1;
}

}  // namespace coppice
