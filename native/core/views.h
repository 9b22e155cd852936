#pragma once

#include <cstddef>

#include "core/dtype.h"
#include "core/inline.h"

namespace coppice {

// Borrowed float32 activations, [rows, cols], `stride` floats from one row to the next.
struct Rows {
  float* data;
  int rows;
  int cols;
  size_t stride;

  COPPICE_INLINE float* row(int index) const { return data + index * stride; }
  COPPICE_INLINE Rows columns(int first, int count) const { return {data + first, rows, count, stride}; }
  COPPICE_INLINE Rows slice(int first, int count) const { return {row(first), count, cols, stride}; }
};

// A cache line longer than need be: rows that are a power of two apart would share a few cache sets.
COPPICE_INLINE size_t padded_stride(int cols) { return round_up<size_t>(cols, 16) + 16; }

// A borrowed, dense, read-only [rows, cols] matrix of any dtype.
struct Matrix {
  const void* data;
  DType dtype;
  int rows;
  int cols;

  COPPICE_INLINE const void* row(int index) const {
    return static_cast<const char*>(data) + static_cast<size_t>(index) * cols * size_of(dtype);
  }
};

}  // namespace coppice
