// The CPU's weight layout. A panel holds 16 rows of the weight, one in each vector lane:
//   f32, f16  [col][16]
//   bf16      [col / 2][16][2]   so that widening a vector is one shift or one AND
// Rows and columns are padded with zeros.
#pragma once

#include "core/views.h"
#include "kernels/layers.h"

namespace coppice::cpu {

constexpr int kPanelRows = 16;
constexpr int kMaxTilePanels = 4;
constexpr int kChunkCols = 16;

COPPICE_INLINE size_t panel_bytes(DType dtype, int cols) {
  return size_of(dtype) * kPanelRows * round_up(cols, kChunkCols);
}

// In elements from the start of the weight.
COPPICE_INLINE size_t packed_index(const PackedWeight& weight, int row, size_t col) {
  const size_t panel = static_cast<size_t>(row / kPanelRows) * kPanelRows * round_up(weight.cols, kChunkCols);
  const size_t lane = row % kPanelRows;
  if (weight.dtype == DType::kBf16) return panel + (col / 2 * kPanelRows + lane) * 2 + col % 2;
  return panel + col * kPanelRows + lane;
}

int padded_panels(int rows);  // enough for whole register tiles of every width
size_t packed_bytes(DType dtype, int rows, int cols);
void pack(const Matrix& source, int first_row, const PackedWeight& weight, int threads);
void embed(const PackedWeight& table, const int* ids, float scale, const Rows& out, Write write, int threads);

}  // namespace coppice::cpu
