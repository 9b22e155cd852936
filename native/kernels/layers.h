#pragma once

#include <cstdint>

#include "core/dtype.h"
#include "core/inline.h"

namespace coppice {

enum class NormKind : uint8_t { kRms, kLayer };

// The gated ones read [gate | up]. GELU is the tanh approximation.
enum class ActivationKind : uint8_t {
  kSwiglu,  // silu(gate) * up
  kGelu,
  kGeglu,  // gelu(gate) * up
};

COPPICE_INLINE bool is_gated(ActivationKind kind) { return kind != ActivationKind::kGelu; }

// Whether a result replaces its destination or is added to it.
enum class Write : uint8_t { kStore, kAdd };

// Normalises each stretch of `width` columns by itself: a whole row, or one head.
struct Norm {
  NormKind kind;
  float epsilon;
  int width;
  const float* weight;  // [width]
  const float* bias;    // [width], or null
};

// A borrowed [rows, cols] weight matrix, in a layout that only the backend that packed it knows.
struct PackedWeight {
  void* data;
  DType dtype;
  int rows;
  int cols;
  bool is_int8 = false;  // then it serves linear() alone, and `dtype` is that of its source
};

}  // namespace coppice
