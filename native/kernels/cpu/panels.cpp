#include "kernels/cpu/panels.h"

#include <cstdint>

#include "core/thread_pool.h"

namespace coppice::cpu {
namespace {

template <class Element>
void pack_row(const Element* source, const PackedWeight weight, int row) {
  auto* target = static_cast<Element*>(weight.data);
  for (int col = 0; col < weight.cols; ++col) target[packed_index(weight, row, col)] = source[col];
}

}  // namespace

int padded_panels(int rows) {
  int panels = 0;
  for (int width = 1; width <= kMaxTilePanels; ++width) {
    panels = greater(panels, round_up(ceil_div(rows, kPanelRows), width));
  }
  return panels;
}

size_t packed_bytes(DType dtype, int rows, int cols) {
  return panel_bytes(dtype, cols) * padded_panels(rows);
}

void pack(const Matrix& source, int first_row, const PackedWeight& weight, int threads) {
  parallel_for(ceil_div(source.rows, kPanelRows), threads, [&](int task) {
    for (int row = task * kPanelRows; row < lesser((task + 1) * kPanelRows, source.rows); ++row) {
      if (weight.dtype == DType::kF32) {
        pack_row(static_cast<const float*>(source.row(row)), weight, first_row + row);
      } else {
        pack_row(static_cast<const uint16_t*>(source.row(row)), weight, first_row + row);
      }
    }
  });
}

// Reads the panels, so that a tied embedding and output head are stored once.
void embed(const PackedWeight& table, const int* ids, const Rows& out, Write write, int threads) {
  parallel_rows(out.rows, out.cols, threads, [&](int row) {
    float* target = out.row(row);
    for (int col = 0; col < out.cols; ++col) {
      const float value = element_at(table.data, table.dtype, packed_index(table, ids[row], col));
      target[col] = write == Write::kAdd ? target[col] + value : value;
    }
  });
}

}  // namespace coppice::cpu
