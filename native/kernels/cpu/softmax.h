// The one softmax behind every logprob, so that sampling and scoring agree to the bit.
#pragma once

#include "core/views.h"
#include "kernels/cpu/simd/vec.h"
#include "kernels/softmax.h"

namespace coppice::COPPICE_ISA {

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

// Fills `weights` unless it is null.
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
