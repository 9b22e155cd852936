// What the int8 tiles of all instruction sets share. Their sums are exact, so they agree to the bit.
//
// A tile's inputs are [chunk][row][kRotationCols] bytes, then a cache line for each row that starts with its
// scale. So a row is whole cache lines, and threads can write the rows of a tile side by side.
#pragma once

#include "kernels/cpu/int8_panels.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/quantize.h"

namespace coppice::COPPICE_ISA {

COPPICE_INLINE cpu::Product int8_product(int cols, int tile_rows, int wide_panels, int narrow_panels,
                                         void (*multiply)(const cpu::Tile&, cpu::StripPrefetcher)) {
  const int chunks = ceil_div(cols, cpu::kRotationCols);
  return {.tile_rows = tile_rows,
          .wide_panels = wide_panels,
          .narrow_panels = narrow_panels,
          .chunks = chunks,
          .row_bytes = size_t{cpu::kRotationCols} * (chunks + 1),
          .panel_bytes = cpu::int8_panel_bytes(cols),
          .pack = quantize_activations,
          .multiply = multiply};
}

// totals: [Height][Panels][16] sums of products of bytes, without the panels' offsets.
template <int Panels>
COPPICE_INLINE void write_totals(const cpu::Tile& tile, int height, const RegInts* totals) {
  const Rows out = tile.out;
  const bool adding = tile.write == Write::kAdd;
  constexpr int kLineFloats = cpu::kRotationCols / sizeof(float);
  const float* row_scales = static_cast<const float*>(tile.inputs) + tile.chunks * height * kLineFloats;
  for (int panel = 0; panel < Panels && panel * kLanes < out.cols; ++panel) {
    const int count = out.cols - panel * kLanes;
    const auto& header = *reinterpret_cast<const cpu::Int8Header*>(
        tile.panels + (panel + 1) * tile.panel_bytes - sizeof(cpu::Int8Header));
    const Vec scales = load(header.scales);
    const Vec bias = tile.bias ? load_some(tile.bias + panel * kLanes, count) : zeros();
    RegInts offsets[kRegs];
    COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) offsets[r] =
        __builtin_bit_cast(RegInts, reg_load(header.offsets + r * kRegLanes));
    for (int row = 0; row < height; ++row) {
      Vec value;
      COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) value.regs[r] =
          __builtin_convertvector(totals[(row * Panels + panel) * kRegs + r] + offsets[r], Reg);
      value = value * (scales * splat(row_scales[row * kLineFloats])) + bias;
      float* target = out.row(row) + panel * kLanes;
      store_some(target, count, adding ? load_some(target, count) + value : value);
    }
  }
}

}  // namespace coppice::COPPICE_ISA
