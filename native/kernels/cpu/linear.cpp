// out = in * weight^T in float32, from the inputs as they are or rounded to bfloat16.
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/tile.h"

namespace coppice::COPPICE_ISA {
namespace {

// To nearest even. A NaN stays as it is, since rounding could carry it into infinity or zero.
COPPICE_INLINE Vec rounded_to_bf16(Vec values) {
  COPPICE_UNROLL for (Reg& reg : values.regs) {
    const RegBits bits = bits_of(reg);
    const RegBits rounded = (bits + 0x7fffU + (bits >> 16 & 1U)) & 0xffff0000U;
    reg = (bits & 0x7fffffffU) > 0x7f800000U ? reg : from_bits(rounded);
  }
  return values;
}

template <bool Rounds>
void pack_floats(const float* row, int cols, void* tile, int index, int height) {
  float* packed = static_cast<float*>(tile) + index * cpu::kChunkCols;
  for (int col = 0; col < cols; col += cpu::kChunkCols, packed += height * cpu::kChunkCols) {
    const Vec values = load_some(row + col, cols - col);
    store(packed, Rounds ? rounded_to_bf16(values) : values);
  }
}

template <bool Rounds>
void linear_floats(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out,
                   Write write, int threads) {
  if (in.rows == 0) return;
  const int chunks = ceil_div(in.cols, cpu::kChunkCols);
  const cpu::Product product{.tile_rows = kLinearRows,
                             .wide_panels = linear_panels(lesser(in.rows, kLinearRows)),
                             .narrow_panels = 1,
                             .chunks = chunks,
                             .row_bytes = sizeof(float) * chunks * cpu::kChunkCols,
                             .panel_bytes = cpu::panel_bytes(weight.dtype, weight.cols),
                             .pack = pack_floats<Rounds>,
                             .multiply = multiply};
  cpu::multiply(product, in, weight, bias, out, write, threads);
}

}  // namespace

void linear(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out, Write write,
            int threads) {
  linear_floats<false>(in, weight, bias, out, write, threads);
}

void linear_bf16(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out, Write write,
                 int threads) {
  linear_floats<true>(in, weight, bias, out, write, threads);
}

}  // namespace coppice::COPPICE_ISA
