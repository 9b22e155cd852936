// A packed weight is row-major in its own dtype, each row padded with zeros to whole panels. So every
// load from it is aligned, and a product needs no bound on k.
#pragma once

#include "core/views.h"
#include "kernels/cuda/platform.h"
#include "kernels/layers.h"

namespace coppice::cuda {

constexpr int kPanelDepth = 64;

COPPICE_INLINE size_t packed_row_bytes(DType dtype, int cols) {
  return round_up(cols, kPanelDepth) * size_of(dtype);
}

// A row past the last reads as the last, so that a tile may hang over the edge.
COPPICE_INLINE char* packed_row(const PackedWeight& weight, int row) {
  return static_cast<char*>(weight.data) +
         lesser(row, weight.rows - 1) * packed_row_bytes(weight.dtype, weight.cols);
}

void pack(const Stream& stream, const Matrix& source, int first_row, const PackedWeight& weight);
void embed(const Stream& stream, const PackedWeight& table, const int* ids, float scale, const Rows& out,
           Write write);

}  // namespace coppice::cuda
