#include "kernels/cpu/quantize.h"

#include <utility>

#include "core/scratch.h"
#include "core/thread_pool.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/simd/specialize.h"

namespace coppice::COPPICE_ISA {
namespace {

using cpu::kRotationCols;

// Each pair of lanes `Apart` apart becomes its sum and its difference; then those half as far apart.
// The registers go in lockstep, since each round waits for the last.
template <int Apart, int Count, int... Lane>
COPPICE_INLINE void mix_lanes(Reg (&regs)[Count], std::integer_sequence<int, Lane...> lanes) {
  COPPICE_UNROLL for (Reg& reg : regs) {
    Reg mixed = reg_fma(reg, Reg{(Lane & Apart ? -1.0F : 1.0F)...}, Reg{reg[Lane ^ Apart]...});
    reg_pin(mixed);
    reg = mixed;
  }
  if constexpr (Apart > 1) mix_lanes<Apart / 2>(regs, lanes);
}

// Rotates `cols` floats into `out`, which is padded and may be `row`. Each rotation grows a norm eightfold.
// Returns the largest magnitude, or NaN unless all is finite.
float rotate(const float* row, int cols, float* out) {
  constexpr int kVecs = kRotationCols / kLanes;
  constexpr int kHalf = kVecs * kRegs / 2;
  Vec largest = zeros();
  Vec poison = zeros();
  for (int first = 0; first < cols; first += kRotationCols) {
    Reg regs[2 * kHalf];
    COPPICE_UNROLL for (int v = 0; v < kVecs; ++v) {
      const int col = lesser(first + v * kLanes, cols);
      const Vec values = load_some(row + col, cols - col);
      COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) regs[v * kRegs + r] = values.regs[r];
    }
    // Columns 32 apart are mixed first, and neighbours last.
    COPPICE_UNROLL for (int apart = kHalf; apart > 0; apart /= 2) {
      COPPICE_UNROLL for (int i = 0; i < 2 * kHalf; ++i) {
        if (i & apart) continue;
        const Reg sum = regs[i] + regs[i + apart];
        regs[i + apart] = regs[i] - regs[i + apart];
        regs[i] = sum;
      }
    }
    mix_lanes<kRegLanes / 2>(regs, std::make_integer_sequence<int, kRegLanes>());
    COPPICE_UNROLL for (int v = 0; v < kVecs; ++v) {
      Vec values;
      COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) values.regs[r] = regs[v * kRegs + r];
      store(out + first + v * kLanes, values);
      largest = max(largest, and_bits(values, 0x7fffffffU));
      if (v == 0) poison = poison + values * zeros();  // A rotation spreads a NaN over all its columns.
    }
  }
  return max_lane(largest) + sum_lanes(poison);
}

// Zero for a row too small to scale, which then rounds to zeros.
COPPICE_INLINE Vec reciprocal(float scale) { return splat(scale > 0x1p-120F ? 1 / scale : 0); }

// Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
COPPICE_INLINE void store_rounded(uint8_t* out, Vec values, int zero) {
  const Vec shifted = values + splat(0x1.8p23F + static_cast<float>(zero));
  COPPICE_UNROLL for (int r = 0; r < kRegs; ++r)
      reg_store_low_bytes(out + r * kRegLanes, bits_of(shifted.regs[r]));
}

// Of the positive values, or of the negative ones, that go into one 16-bit sum.
float largest_one_sided_sum(const float* row, int padded_cols) {
  float largest = 0;
  for (int col = 0; col < padded_cols; col += kLanes) {
    const Vec values = load(row + col);
    const Vec sides[] = {max(values, zeros()), max(zeros() - values, zeros())};
    for (const Vec& side : sides) {
      const Quad sums = (quad<0>(side) + quad<1>(side)) + (quad<2>(side) + quad<3>(side));
      largest = greater(largest, greater(sums[0] + sums[1], sums[2] + sums[3]));
    }
  }
  return largest;
}

void quantize_row(const Matrix& source, int source_row, const PackedWeight& weight, int row) {
  const int padded_cols = round_up(weight.cols, kRotationCols);
  float* const work = thread_scratch(padded_cols);
  const void* const values = source.row(source_row);
  with_dtype(source.dtype, [&]<DType Type>() {
    int col = 0;
    for (; col <= source.cols - kLanes; col += kLanes) store(work + col, load_as_float<Type>(values, col));
    for (; col < source.cols; ++col) work[col] = element_at(values, Type, col);
  });
  const float largest = rotate(work, source.cols, work);
  constexpr int kRoundingRoom = 5;  // Each of eight weights may round up by a half.
  const float scale =
      greater(largest / 127, largest_one_sided_sum(work, padded_cols) / (cpu::kMaxWeightSum - kRoundingRoom));

  char* const panel =
      static_cast<char*>(weight.data) + row / cpu::kPanelRows * cpu::int8_panel_bytes(weight.cols);
  const int lane = row % cpu::kPanelRows;
  int total = 0;
  for (int col = 0; col < padded_cols; col += kLanes) {
    uint8_t bytes[kLanes];
    store_rounded(bytes, scale > 0 && scale < kInfinity ? load(work + col) * reciprocal(scale) : zeros(), 0);
    for (int i = 0; i < kLanes; i += 4)
      std::memcpy(panel + (col + i) * cpu::kPanelRows + lane * 4, bytes + i, 4);
    for (const uint8_t byte : bytes) total += static_cast<int8_t>(byte);
  }
  auto* const header = reinterpret_cast<cpu::Int8Header*>(panel + cpu::int8_header_offset(weight.cols));
  header->scales[lane] = scale / kRotationCols;  // undoes both rotations' growth
  header->offsets[lane] = -cpu::kActivationZero * total;
}

}  // namespace

void quantize_activations(const float* row, int cols, void* tile, int index, int height) {
  const int padded_cols = round_up(cols, kRotationCols);
  float* const work = thread_scratch(padded_cols);
  uint8_t* out = static_cast<uint8_t*>(tile) + index * kRotationCols;
  for (int col = 0; col <= padded_cols; col += kRotationCols) cpu::prefetch_to_write(out + col * height);
  const float largest = rotate(row, cols, work) / (cpu::kActivationZero - 1);
  const bool is_finite = largest < kInfinity;
  const Vec factor = reciprocal(largest);
  for (int first = 0; first < padded_cols; first += kRotationCols, out += height * kRotationCols) {
    COPPICE_UNROLL for (int col = 0; col < kRotationCols; col += kLanes) {
      store_rounded(out + col, is_finite ? load(work + first + col) * factor : zeros(), cpu::kActivationZero);
    }
  }
  const float scale = is_finite ? largest : __builtin_nanf("");
  std::memcpy(out, &scale, sizeof scale);
}

const char* quantize_alone(const float* row, int cols) {
  const int padded_cols = round_up(cols, kRotationCols);
  // It lies past the floats that quantize_activations works in.
  float* const tile = thread_scratch(padded_cols + padded_cols / sizeof(float) + 1) + padded_cols;
  quantize_activations(row, cols, tile, 0, 1);
  return reinterpret_cast<const char*>(tile);
}

void quantize(const Matrix& source, int first_row, const PackedWeight& weight, int threads) {
  parallel_for(ceil_div(source.rows, cpu::kPanelRows), threads, [&](int task) {
    const int end = lesser((task + 1) * cpu::kPanelRows, source.rows);
    for (int row = task * cpu::kPanelRows; row < end; ++row)
      quantize_row(source, row, weight, first_row + row);
  });
}

}  // namespace coppice::COPPICE_ISA
