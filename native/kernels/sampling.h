// What can be asked of a row of logits. Several queries may name the same row.
#pragma once

#include <cstdint>

#include "core/philox.h"

namespace coppice {

// Top-p and min-p give way by this much, so that rounding does not decide cases such as probabilities
// 0.5 and 0.3 against p = 0.8.
constexpr double kBoundarySlack = 1 - 1e-6;

// Filters apply in this order. Ties go to the lower id, and the best token always survives.
struct SamplingKnobs {
  float temperature = 1;  // 0 is greedy, and reports at temperature 1
  int top_k = 0;          // 0 keeps every token
  float top_p = 1;
  float min_p = 0;

  bool operator==(const SamplingKnobs&) const = default;
};

struct SampleQuery {
  int row;
  SamplingKnobs knobs;
  RandomKey random;
};

struct LogprobQuery {
  int row;
  float temperature;
  int32_t token;
};

// The token of a result whose row holds NaN or +Inf, or nothing but -Inf.
constexpr int32_t kNoToken = -1;

struct TokenResult {
  int32_t token;
  float logprob;           // log softmax(logits / temperature), over the whole vocabulary
  float sampling_logprob;  // under the filtered distribution; equal to `logprob` where nothing is drawn
  float entropy;           // of the distribution behind `logprob`
};

struct RankedToken {
  int32_t token;
  float logprob;
};

struct TopQuery {
  int row;
  float temperature;
  int count;         // from 1 to the vocabulary size
  RankedToken* out;  // host memory, [count], most likely first; untouched if the row is not finite
};

}  // namespace coppice
