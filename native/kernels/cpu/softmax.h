// The one softmax behind every logprob, so that sampling and scoring agree to the bit.
#pragma once

#include "core/views.h"
#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA {

// A float32 sum over a whole vocabulary would be off by parts in a thousand. So sums run in float32 within
// a stretch of this many tokens, and in float64 across stretches.
constexpr int kStretchTokens = 512;

// Of one row of logits. A token's weight is exp((logit - maximum) / temperature), so the best has 1.
struct Softmax {
  float maximum;
  float scale;  // 1 / temperature
  double total;
  double log_total;
  float entropy;

  // False if the row holds NaN or +Inf, or nothing but -Inf.
  bool finite() const { return total >= 1; }
  float log_weight(float logit) const { return (logit - maximum) * scale; }
  float logprob(float logit) const { return static_cast<float>(log_weight(logit) - log_total); }
};

struct Weights {
  float* values;  // [padded_count], zero past the vocabulary
  float* stretch_sums;
  int padded_count;  // whole vectors
};

// How much of the next row to fetch during the exponentials, which leave the memory idle.
enum class Ahead : uint8_t { kWholeRow, kFirstHalf };

COPPICE_INLINE const char* next_row(const Matrix& logits, int row) {
  return static_cast<const char*>(logits.row(lesser(row + 1, logits.rows - 1)));
}

// Temperature 0 counts as 1. Fills `weights` unless it is null.
Softmax softmax(const Matrix& logits, int row, float temperature, const Weights* weights = nullptr,
                Ahead ahead = Ahead::kWholeRow);

// Calls body(first, vector) for the tokens [begin, end) of a row, padding the last vector with -Inf.
template <DType Type, class Body>
COPPICE_INLINE void for_each_vector(const void* logits, int begin, int end, const Body& body) {
  int first = begin;
  for (; first <= end - kLanes; first += kLanes) body(first, load_as_float<Type>(logits, first));
  if (first == end) return;
  float tail[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    tail[lane] = first + lane < end ? element_at(logits, Type, first + lane) : -kInfinity;
  }
  body(first, load(tail));
}

}  // namespace coppice::COPPICE_ISA
