// The floats that int8 weights stand for. A panel has a row in each lane, so a rotation of its rows only adds
// and subtracts whole registers.
#include "core/thread_pool.h"
#include "kernels/cpu/int8_panels.h"
#include "kernels/cpu/kernels.h"

namespace coppice::COPPICE_ISA {
namespace {

// A rotation is two of this size: one within each run of eight columns, and one across the runs.
constexpr int kRunCols = 8;
static_assert(kRunCols * kRunCols == cpu::kRotationCols);

COPPICE_INLINE void hadamard(Reg (&run)[kRunCols]) {
  COPPICE_UNROLL for (int distance = 1; distance < kRunCols; distance *= 2) {
    COPPICE_UNROLL for (int i = 0; i < kRunCols; ++i) {
      if (i & distance) continue;
      const Reg sum = run[i] + run[i + distance];
      run[i + distance] = run[i] - run[i + distance];
      run[i] = sum;
    }
  }
}

// Eight columns from `col` on, of the rows from `lane` on.
COPPICE_INLINE void load_columns(const char* panel, int col, int lane, Reg (&run)[kRunCols]) {
  COPPICE_UNROLL for (int i = 0; i < kRunCols; ++i) {
    const RegBits four = bits_of(reg_load(panel + (col + i / 4 * 4) * cpu::kPanelRows + lane * 4));
    run[i] = __builtin_convertvector(__builtin_bit_cast(RegInts, four << (24 - i % 4 * 8)) >> 24, Reg);
  }
}

void dequantize_panel(const char* panel, int cols, float* out) {
  const auto* header = reinterpret_cast<const cpu::Int8Header*>(panel + cpu::int8_header_offset(cols));
  const int out_cols = round_up(cols, cpu::kChunkCols);
  for (int first = 0; first < cols; first += cpu::kRotationCols) {
    for (int lane = 0; lane < kLanes; lane += kRegLanes) {
      Reg runs[kRunCols][kRunCols];
      for (int i = 0; i < kRunCols; ++i) {
        Reg run[kRunCols];
        load_columns(panel, first + i * kRunCols, lane, run);
        hadamard(run);
        COPPICE_UNROLL for (int j = 0; j < kRunCols; ++j) runs[j][i] = run[j];
      }
      const Reg scales = reg_load(header->scales + lane);
      for (int j = 0; j < kRunCols; ++j) {
        Reg run[kRunCols];
        COPPICE_UNROLL for (int i = 0; i < kRunCols; ++i) run[i] = runs[j][i];
        hadamard(run);
        COPPICE_UNROLL for (int i = 0; i < kRunCols; ++i) {
          const int col = first + i * kRunCols + j;
          const Reg values = run[i] * scales;
          if (col < out_cols) std::memcpy(out + col * kLanes + lane, &values, sizeof values);
        }
      }
    }
  }
}

}  // namespace

void dequantize(const PackedWeight& weight, int first_row, const PackedWeight& floats, int threads) {
  const size_t in_bytes = cpu::int8_panel_bytes(weight.cols);
  const size_t out_floats = cpu::panel_bytes(DType::kF32, weight.cols) / sizeof(float);
  const char* const panels = static_cast<const char*>(weight.data) + first_row / cpu::kPanelRows * in_bytes;
  parallel_for(ceil_div(floats.rows, cpu::kPanelRows), threads, [&](int panel) {
    dequantize_panel(panels + panel * in_bytes, weight.cols,
                     static_cast<float*>(floats.data) + panel * out_floats);
  });
}

}  // namespace coppice::COPPICE_ISA
