// What can be asked of a row of logits. Several queries may name the same row.
#pragma once

#include <cstdint>

#include "core/philox.h"
#include "kernels/adaptive_temperature.h"

namespace coppice {

// Top-p and min-p give way by this much, so that rounding does not decide cases such as probabilities
// 0.5 and 0.3 against p = 0.8.
constexpr double kBoundarySlack = 1 - 1e-6;

// Filters apply in this order. Ties go to the lower id, and the best token always survives.
struct SamplingParams {
  float temperature = 1;  // 0 is greedy, and reports at temperature 1
  int top_k = 0;          // 0 keeps every token
  float top_p = 1;
  float min_p = 0;
  AdaptiveTemperature adaptive{};  // changes the temperature of the draw and its filters, not of the report

  // Only the best token can be drawn.
  COPPICE_INLINE bool is_greedy() const { return temperature == 0 || top_k == 1; }
  COPPICE_INLINE bool adapts() const { return adaptive.strength > 0 && !is_greedy(); }
  bool operator==(const SamplingParams&) const = default;
};

// A change to one logit, in vLLM's order. The defaults change no bit.
struct LogitEdit {
  int32_t token;
  float bias = -0.0F;    // adding +0 would turn -0 into +0
  float repetition = 1;  // divides a positive logit, and multiplies a negative one
  float penalty = 0;     // subtracted last

  COPPICE_INLINE float apply(float logit) const {
    const float biased = logit + bias;
    return (biased > 0 ? biased / repetition : biased * repetition) - penalty;
  }
};

// They apply to a copy of the row, before the temperature and the filters. So they change the token and
// `sampling_logprob`, while `logprob` and `entropy` stay the model's own.
struct RowEdits {
  const LogitEdit* items = nullptr;  // host memory; at most one for a token
  int count = 0;

  COPPICE_INLINE bool any() const { return count > 0; }
};

struct SampleQuery {
  int row;
  SamplingParams params;
  RandomKey random;
  RowEdits edits{};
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
  float sampling_logprob;  // under the distribution drawn from; equal to `logprob` where nothing is drawn
  float entropy;           // of the distribution behind `logprob`
};

// `drawn` is from the edited row, and `own` is that token in the row as it came.
COPPICE_INLINE TokenResult with_own_logprob(const TokenResult& drawn, const TokenResult& own) {
  if (drawn.token == kNoToken || own.token == kNoToken) return {kNoToken, 0, 0, 0};
  return {drawn.token, own.logprob, drawn.sampling_logprob, own.entropy};
}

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
