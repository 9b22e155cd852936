// out = in * weight^T in float32.
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/tile.h"

namespace coppice::COPPICE_ISA {
namespace {

void pack_floats(const float* row, int cols, void* tile, int index, int height) {
  float* packed = static_cast<float*>(tile) + index * cpu::kChunkCols;
  for (int col = 0; col < cols; col += cpu::kChunkCols, packed += height * cpu::kChunkCols)
    store(packed, load_some(row + col, cols - col));
}

}  // namespace

void linear(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out, Write write,
            int threads) {
  if (in.rows == 0) return;
  const int chunks = ceil_div(in.cols, cpu::kChunkCols);
  const cpu::Product product{.tile_rows = kLinearRows,
                             .wide_panels = linear_panels(lesser(in.rows, kLinearRows)),
                             .narrow_panels = 1,
                             .chunks = chunks,
                             .row_bytes = sizeof(float) * chunks * cpu::kChunkCols,
                             .panel_bytes = cpu::panel_bytes(weight.dtype, weight.cols),
                             .pack = pack_floats,
                             .multiply = multiply};
  cpu::multiply(product, in, weight, bias, out, write, threads);
}

}  // namespace coppice::COPPICE_ISA
