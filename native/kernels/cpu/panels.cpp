#include "kernels/cpu/panels.h"

#include <cstdint>
#include <cstring>

#include "core/thread_pool.h"

namespace coppice::cpu {
namespace {

// A row lies in pieces of `Bytes`, each followed by those of the panel's other rows.
template <size_t Bytes>
void scatter_row(const char* source, size_t row_bytes, char* target) {
  const size_t whole = row_bytes / Bytes * Bytes;
  for (size_t at = 0; at < whole; at += Bytes) std::memcpy(target + at * kPanelRows, source + at, Bytes);
  if (whole < row_bytes) std::memcpy(target + whole * kPanelRows, source + whole, row_bytes - whole);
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
      const size_t size = size_of(weight.dtype);
      const auto scatter = weight.dtype == DType::kF16 ? scatter_row<2> : scatter_row<4>;
      scatter(static_cast<const char*>(source.row(row)), size * weight.cols,
              static_cast<char*>(weight.data) + size * packed_index(weight, first_row + row, 0));
    }
  });
}

// Reads the panels, so that a tied embedding and output head are stored once.
void embed(const PackedWeight& table, const int* ids, float scale, const Rows& out, Write write,
           int threads) {
  parallel_rows(out.rows, out.cols, threads, [&](int row) {
    float* target = out.row(row);
    for (int col = 0; col < out.cols; ++col) {
      const float value = element_at(table.data, table.dtype, packed_index(table, ids[row], col)) * scale;
      target[col] = write == Write::kAdd ? target[col] + value : value;
    }
  });
}

}  // namespace coppice::cpu
