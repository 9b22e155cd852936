// Products by Arm's SDOT, SMMLA and BFMMLA. They work on words of 32 bits: four int8 columns, or two in bf16.
// A cache line of a panel is one word of each of its 16 rows.
#include "kernels/cpu/hardware_products.h"
#include "kernels/cpu/int8_tile.h"
#include "kernels/cpu/peak.h"
#include "kernels/cpu/tile.h"

// Tells the assembler, and not the compiler, of the instructions. GCC's keeps it for the rest of the file, so
// it also names what the compiler may emit under a user's own -march.
#define COPPICE_ARMV8_6 ".arch armv8.6-a+sve2+sha3\n\t"

namespace coppice::neon {
namespace {

constexpr int kRegWords = sizeof(Reg) / sizeof(uint32_t);

// SDOT: each lane gains the product of its own word of `weights` and word `Word` of `inputs`.

constexpr int kDotRows = 4;

template <int Word>
COPPICE_INLINE Reg add_dots(Reg sums, Reg weights, Reg inputs) {
  __asm__ volatile(COPPICE_ARMV8_6 "sdot %0.4s, %1.16b, %2.4b[%c3]"
                   : "+w"(sums)
                   : "w"(weights), "w"(inputs), "n"(Word));
  return sums;
}

template <int Word, int Height>
COPPICE_INLINE void add_dot_line(Reg (&sums)[Height][kRegs], const Reg (&inputs)[Height], const char* lines) {
  COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) {
    const Reg weights = reg_load(lines + Word * kCacheLineBytes + r * sizeof(Reg));
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) sums[row][r] =
        add_dots<Word>(sums[row][r], weights, inputs[row]);
  }
}

template <int Height>
__attribute__((noinline)) void multiply_dots(const Tile& tile, StripPrefetcher prefetcher) {
  Reg sums[Height][kRegs];
  COPPICE_UNROLL for (auto& row : sums) { COPPICE_UNROLL for (Reg& sum : row) sum = Reg{}; }
  const char* rows = static_cast<const char*>(tile.inputs);
  const char* lines = tile.panels;
  for (int chunk = tile.chunks; chunk > 0; --chunk, rows += Height * kCacheLineBytes) {
    COPPICE_UNROLL for (size_t at = 0; at < kCacheLineBytes; at += sizeof(Reg)) {
      prefetcher.before_lines(kRegWords);
      Reg inputs[Height];
      COPPICE_UNROLL for (int row = 0; row < Height; ++row) inputs[row] =
          reg_load(rows + row * kCacheLineBytes + at);
      add_dot_line<0>(sums, inputs, lines);
      add_dot_line<1>(sums, inputs, lines);
      add_dot_line<2>(sums, inputs, lines);
      add_dot_line<3>(sums, inputs, lines);
      lines += kRegWords * kCacheLineBytes;
    }
  }
  RegInts totals[Height * kRegs];
  COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
    COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) totals[row * kRegs + r] =
        vreinterpretq_s32_f32(sums[row][r]);
  }
  write_totals<1>(tile, Height, totals);
}

void multiply_any_dots(const Tile& tile, StripPrefetcher prefetcher) {
  with_count<kDotRows>(tile.out.rows, [&]<int Height>() { multiply_dots<Height>(tile, prefetcher); });
}

// MMLA: two words of each of two input rows, times two words of each of two rows of the weight, give 2 x 2
// sums. So the inputs lie in pairs of rows, a cache line to a pair and a chunk: [chunk][pair][step][2 rows][2
// words]. A last row without a partner is paired with whatever the memory holds, whose sums are never written
// out.

constexpr int kMmlaPairs = 6;
constexpr int kMmlaSteps = kCacheLineBytes / sizeof(Reg);
constexpr size_t kStepBytes = sizeof(Reg) / 2;  // of one row
// Up to here SDOT takes no more instructions, since it need not interleave the weights.
constexpr int kMostDotRows = 2;

// Where step `step` of the whole row goes.
COPPICE_INLINE char* paired_step(void* tile, int index, int height, size_t step) {
  const size_t line = step / kMmlaSteps * ceil_div(height, 2) + index / 2;
  return static_cast<char*>(tile) + line * kCacheLineBytes + step % kMmlaSteps * sizeof(Reg) +
         index % 2 * kStepBytes;
}

void pack_paired_bf16(const float* row, int cols, void* tile, int index, int height) {
  for (int col = 0; col < cols; col += kLanes) {
    const Vec values = load_some(row + col, cols - col);
    char* const first = paired_step(tile, index, height, col / kRegLanes);
    COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) {
      uint16x4_t rounded;
      __asm__ volatile(COPPICE_ARMV8_6 "bfcvtn %0.4h, %1.4s" : "=w"(rounded) : "w"(values.regs[r]));
      std::memcpy(first + r * sizeof(Reg), &rounded, sizeof rounded);
    }
  }
}

// The scales follow the pairs, a line for each row as in every int8 tile.
void pack_paired_int8(const float* row, int cols, void* tile, int index, int height) {
  const char* bytes = quantize_alone(row, cols);
  const size_t padded_cols = round_up(cols, cpu::kRotationCols);
  for (size_t step = 0; step < padded_cols / kStepBytes; step += kMmlaSteps) {
    char* const first = paired_step(tile, index, height, step);
    COPPICE_UNROLL for (int i = 0; i < kMmlaSteps; ++i, bytes += kStepBytes)
        std::memcpy(first + i * sizeof(Reg), bytes, kStepBytes);
  }
  std::memcpy(static_cast<char*>(tile) + round_up(height, 2) * padded_cols + index * kCacheLineBytes, bytes,
              sizeof(float));
}

template <Precision Kind>
COPPICE_INLINE Reg add_squares(Reg sums, Reg inputs, Reg weights) {
  if constexpr (Kind == Precision::kBf16) {
    __asm__ volatile(COPPICE_ARMV8_6 "bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(inputs), "w"(weights));
  } else {
    __asm__ volatile(COPPICE_ARMV8_6 "smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(inputs), "w"(weights));
  }
  return sums;
}

// Of `Width` registers of the panel's lines, from `lines` on. out: [2 * Pairs][kRegs]
template <Precision Kind, int Pairs, int Width>
COPPICE_INLINE void multiply_columns(const char* pairs, const char* lines, int chunks,
                                     StripPrefetcher& prefetcher, RegInts* out) {
  Reg sums[Pairs][2 * Width];
  COPPICE_UNROLL for (auto& pair : sums) { COPPICE_UNROLL for (Reg& sum : pair) sum = Reg{}; }
  for (; chunks > 0; --chunks, pairs += Pairs * kCacheLineBytes) {
    COPPICE_UNROLL for (int step = 0; step < kMmlaSteps; ++step, lines += 2 * kCacheLineBytes) {
      prefetcher.before_lines(2 * Width / kRegs);
      Reg weights[2 * Width];
      COPPICE_UNROLL for (int r = 0; r < Width; ++r) {
        const Reg first = reg_load(lines + r * sizeof(Reg));
        const Reg second = reg_load(lines + kCacheLineBytes + r * sizeof(Reg));
        weights[2 * r] = reg_interleave<0>(first, second);
        weights[2 * r + 1] = reg_interleave<1>(first, second);
      }
      COPPICE_UNROLL for (int pair = 0; pair < Pairs; ++pair) {
        const Reg inputs = reg_load(pairs + pair * kCacheLineBytes + step * sizeof(Reg));
        COPPICE_UNROLL for (int i = 0; i < 2 * Width; ++i) sums[pair][i] =
            add_squares<Kind>(sums[pair][i], inputs, weights[i]);
      }
    }
  }
  COPPICE_UNROLL for (int pair = 0; pair < Pairs; ++pair) {
    COPPICE_UNROLL for (int r = 0; r < Width; ++r) {
      const int64x2_t left = vreinterpretq_s64_f32(sums[pair][2 * r]);
      const int64x2_t right = vreinterpretq_s64_f32(sums[pair][2 * r + 1]);
      out[2 * pair * kRegs + r] = vreinterpretq_s32_s64(vzip1q_s64(left, right));
      out[(2 * pair + 1) * kRegs + r] = vreinterpretq_s32_s64(vzip2q_s64(left, right));
    }
  }
}

// A tall tile takes the panel in two halves: the taller, the more products repay interleaving the weights.
template <Precision Kind, int Pairs>
__attribute__((noinline)) void multiply_squares(const Tile& tile, StripPrefetcher prefetcher) {
  constexpr int kWidth = Pairs <= 2 ? kRegs : kRegs / 2;
  constexpr bool kIsBf16 = Kind == Precision::kBf16;
  RegInts sums[2 * Pairs * kRegs];
  for (int r = 0; r < kRegs; r += kWidth) {
    multiply_columns<Kind, Pairs, kWidth>(static_cast<const char*>(tile.inputs),
                                          tile.panels + r * sizeof(Reg),
                                          kIsBf16 ? tile.chunks : 2 * tile.chunks, prefetcher, sums + r);
  }
  if constexpr (kIsBf16) {
    write_tile(tile, reinterpret_cast<const float*>(sums), kLanes);
  } else {
    Tile unpadded = tile;  // A missing partner takes room before the scales too.
    unpadded.inputs =
        static_cast<const char*>(tile.inputs) + tile.out.rows % 2 * kCacheLineBytes * tile.chunks;
    write_totals<1>(unpadded, tile.out.rows, sums);
  }
}

template <Precision Kind>
void multiply_any_squares(const Tile& tile, StripPrefetcher prefetcher) {
  with_count<kMmlaPairs>(ceil_div(tile.out.rows, 2),
                         [&]<int Pairs>() { multiply_squares<Kind, Pairs>(tile, prefetcher); });
}

template <Precision Kind>
double peak_squares(int steps, int step_cols) {
  const Reg ones = opaque(reg_splat(1));
  run_chains(steps, [&](Reg chain) { return add_squares<Kind>(chain, ones, ones); });
  return 2.0 * kRegLanes * step_cols * kPeakChains * steps;
}

}  // namespace

void linear_sdot(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out, Write write,
                 int threads) {
  cpu::multiply(int8_product(in.cols, kDotRows, 1, 1, multiply_any_dots), in, weight, bias, out, write,
                threads);
}

void linear_smmla(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out, Write write,
                  int threads) {
  if (in.rows <= kMostDotRows) return linear_sdot(in, weight, bias, out, write, threads);
  cpu::Product product = int8_product(in.cols, 2 * kMmlaPairs, 1, 1, multiply_any_squares<Precision::kInt8>);
  product.row_step = 2;
  product.pack = pack_paired_int8;
  cpu::multiply(product, in, weight, bias, out, write, threads);
}

void linear_bfmmla(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out,
                   Write write, int threads) {
  const int chunks = ceil_div(in.cols, cpu::kChunkCols);
  const cpu::Product product{.tile_rows = 2 * kMmlaPairs,
                             .wide_panels = 1,
                             .narrow_panels = 1,
                             .chunks = chunks,
                             .row_bytes = kCacheLineBytes * ceil_div(chunks, 2),
                             .panel_bytes = cpu::panel_bytes(DType::kBf16, in.cols),
                             .pack = pack_paired_bf16,
                             .multiply = multiply_any_squares<Precision::kBf16>,
                             .row_step = 2};
  cpu::multiply(product, in, weight, bias, out, write, threads);
}

double peak_sdot(int steps) {
  const Reg ones = opaque(reg_splat(1));
  run_chains(steps, [&](Reg chain) { return add_dots<0>(chain, ones, ones); });
  return 2.0 * sizeof(Reg) * kPeakChains * steps;
}

double peak_smmla(int steps) { return peak_squares<Precision::kInt8>(steps, kStepBytes); }
double peak_bfmmla(int steps) { return peak_squares<Precision::kBf16>(steps, kStepBytes / sizeof(uint16_t)); }

}  // namespace coppice::neon
