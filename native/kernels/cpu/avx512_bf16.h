// The inputs of x86's bf16 products: [chunk][row][kLineCols] in bfloat16, so that a row is whole cache lines.
#pragma once

#include "kernels/cpu/panels.h"
#include "kernels/cpu/tile.h"

namespace coppice::avx512 {

constexpr int kLineCols = kCacheLineBytes / sizeof(uint16_t);

// A Product's `pack`. Like the products themselves, it takes subnormal numbers for zeros.
void pack_bf16(const float* row, int cols, void* tile, int index, int height);

// Its `chunks` are the panels' own, of half a line each.
COPPICE_INLINE cpu::Product bf16_product(int cols, int tile_rows, int wide_panels,
                                         void (*multiply)(const Tile&, StripPrefetcher)) {
  return {.tile_rows = tile_rows,
          .wide_panels = wide_panels,
          .narrow_panels = 1,
          .chunks = ceil_div(cols, cpu::kChunkCols),
          .row_bytes = kCacheLineBytes * ceil_div(cols, kLineCols),
          .panel_bytes = cpu::panel_bytes(DType::kBf16, cols),
          .pack = pack_bf16,
          .multiply = multiply};
}

}  // namespace coppice::avx512
