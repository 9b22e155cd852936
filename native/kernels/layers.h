#pragma once

#include <cstdint>

#include "core/dtype.h"
#include "core/inline.h"
#include "core/views.h"
#include "kernels/precision.h"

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

// Normalises each run of `width` columns by itself: a whole row, or one head.
struct Norm {
  NormKind kind;
  float epsilon;
  int width;
  const float* weight;  // [width]
  const float* bias;    // [width], or null
};

struct AttentionParams {
  float scale;  // multiplies the scores
  int window;   // a token attends to itself and the `window - 1` before it; 0 for all before it
};

// The earliest position that the token at `position` attends to.
COPPICE_INLINE int window_start(int position, int window) {
  return window == 0 ? 0 : greater(0, position + 1 - window);
}

// Consecutive tokens of one path through a tree, which are consecutive rows of a backward pass. Its arrays
// are host memory.
struct PathSpan {
  int first_row;
  int row_count;
  int first_position;
  const int* blocks;   // of the cache, from position 0
  const int* kv_rows;  // for each position, its row of AttentionGradients::kv_gradient
};

struct AttentionGradients {
  Rows queries;
  Rows outputs;
  Rows output_gradient;
  Rows query_gradient;  // written
  Rows kv_gradient;     // [keys | values], added to
};

// A borrowed [rows, cols] weight matrix, in a layout that only the backend that packed it knows.
struct PackedWeight {
  void* data;
  DType dtype;
  int rows;
  int cols;
  Precision precision = Precision::kExact;  // of its products; in int8, `dtype` is that of its source
};

}  // namespace coppice
