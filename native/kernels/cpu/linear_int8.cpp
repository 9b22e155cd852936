// out = in * weight^T in integers. A row of the result depends on that row of the input alone.
#include "kernels/cpu/int8_tile.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/tile.h"

namespace coppice::COPPICE_ISA {
namespace {

using cpu::kChunkCols;

using cpu::kRotationCols;

COPPICE_INLINE RegBits splat_four(const uint8_t* bytes) {
  float four;
  std::memcpy(&four, bytes, sizeof four);
  return bits_of(reg_splat(four));
}

// Goes through the columns four at a time, and calls body(starts_chunk, row, four inputs, weights). A chunk
// is kChunkCols here. Unrolling more than one is slower.
template <int Height, int Width, class Body>
COPPICE_INLINE void for_each_input(const Tile& tile, StripPrefetcher& prefetcher, const Body& body) {
  const auto* inputs = static_cast<const uint8_t*>(tile.inputs);
  const char* panels = tile.panels;
  const size_t panel_bytes = tile.panel_bytes;
  for (int left = tile.chunks; left > 0; --left, inputs += (Height - 1) * kRotationCols) {
#pragma GCC unroll 1
    for (int first = 0; first < kRotationCols; first += kChunkCols, inputs += kChunkCols) {
      COPPICE_UNROLL for (int col = 0; col < kChunkCols; col += 4, panels += 4 * kLanes) {
        prefetcher.before_lines(Width / kRegs);
        RegBits weights[Width];
        COPPICE_UNROLL for (int r = 0; r < Width; ++r) weights[r] =
            bits_of(reg_load(panels + r / kRegs * panel_bytes + r % kRegs * sizeof(Reg)));
        COPPICE_UNROLL for (int row = 0; row < Height; ++row)
            body(col == 0, row, inputs + row * kRotationCols + col, weights);
      }
    }
  }
}

// carry() adds 16-bit sums to their total, which is in memory, and spoils them. add_products() adds to a
// panel's sums, or starts them anew.
#ifdef COPPICE_ISA_AVX2
// The tile takes every register. Given intrinsics, GCC moves the sums about, which costs 7%.
constexpr RegInts kPairsOfOnes = RegInts{} + 0x10001;

COPPICE_INLINE void carry(RegInts& total, RegShorts& sums) {
  __asm__ volatile("vpmaddwd %2, %0, %0; vpaddd %1, %0, %0; vmovdqa %0, %1"
                   : "+&x"(sums), "+m"(total)
                   : "m"(kPairsOfOnes));
}

COPPICE_INLINE void add_products(bool anew, RegShorts* sums, RegBits input, const RegBits* weights) {
  if (anew) {
    __asm__ volatile("vpmaddubsw %3, %2, %0; vpmaddubsw %4, %2, %1"
                     : "+&x"(sums[0]), "+x"(sums[1])
                     : "x"(input), "x"(weights[0]), "x"(weights[1]));
    return;
  }
  const RegShorts first = reg_multiply_bytes(input, weights[0]);
  const RegShorts second = reg_multiply_bytes(input, weights[1]);
  __asm__ volatile("vpaddw %2, %0, %0; vpaddw %3, %1, %1"
                   : "+&x"(sums[0]), "+x"(sums[1])
                   : "x"(first), "x"(second));
}
#else
COPPICE_INLINE void carry(RegInts& total, const RegShorts& sums) { total += reg_add_pairs(sums); }

COPPICE_INLINE void add_products(bool anew, RegShorts* sums, RegBits input, const RegBits* weights) {
  COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) {
    const RegShorts products = reg_multiply_bytes(input, weights[r]);
    Reg sum = __builtin_bit_cast(Reg, anew ? products : sums[r] + products);
    reg_pin(sum);
    sums[r] = __builtin_bit_cast(RegShorts, sum);
  }
}
#endif

// The registers hold a chunk's 16-bit sums. The 32-bit totals stay in L1, which costs less than a smaller
// tile. A row's sums are carried just before they start anew, which spreads the stores out.
struct ShortSums {
  template <int Height, int Width>
  COPPICE_INLINE static void add(RegInts (&totals)[Height][Width], const Tile& tile,
                                 StripPrefetcher& prefetcher) {
    RegShorts sums[Height][Width] = {};
    auto* in_memory = totals;
    const auto carry_row = [&](int row) __attribute__((always_inline)) {
      __asm__ volatile("" : "+r"(in_memory));  // Or the compiler would try to keep them in registers too.
      COPPICE_UNROLL for (int r = 0; r < Width; ++r) carry(in_memory[row][r], sums[row][r]);
    };
    const auto add_row = [&](bool starts_chunk, int row, const uint8_t* four, const RegBits* weights)
                             __attribute__((always_inline)) {
                               if (starts_chunk) carry_row(row);
                               const RegBits input = splat_four(four);
                               COPPICE_UNROLL for (int r = 0; r < Width; r += kRegs)
                                   add_products(starts_chunk, sums[row] + r, input, weights + r);
                             };
    for_each_input<Height, Width>(tile, prefetcher, add_row);
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) carry_row(row);
  }
};

#ifdef COPPICE_ISA_AVX512
// VNNI keeps 32-bit sums in the registers. The totals come out the same, since neither way rounds.
struct VnniSums {
  template <int Height, int Width>
  COPPICE_INLINE static void add(RegInts (&totals)[Height][Width], const Tile& tile,
                                 StripPrefetcher& prefetcher) {
    RegInts sums[Height][Width] = {};
    const auto add_row = [&](bool /*starts_chunk*/, int row, const uint8_t* four, const RegBits* weights)
                             __attribute__((always_inline)) {
                               const RegBits input = splat_four(four);
                               COPPICE_UNROLL for (int r = 0; r < Width; ++r) sums[row][r] =
                                   reg_add_dots(sums[row][r], input, weights[r]);
                             };
    for_each_input<Height, Width>(tile, prefetcher, add_row);
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
      COPPICE_UNROLL for (int r = 0; r < Width; ++r) totals[row][r] += sums[row][r];
    }
  }
};
#endif

template <class Sums, int Height, int Panels>
__attribute__((noinline)) void multiply_bytes(const Tile& tile, StripPrefetcher prefetcher) {
  RegInts totals[Height][Panels * kRegs];
  COPPICE_UNROLL for (auto& row : totals) { COPPICE_UNROLL for (RegInts& total : row) total = RegInts{}; }
  Sums::add(totals, tile, prefetcher);
  write_totals<Panels>(tile, Height, totals[0]);
}

template <class Sums>
void linear_bytes(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out, Write write,
                  int threads) {
  if (in.rows == 0) return;
  const auto multiply_any = [](const Tile& tile, StripPrefetcher prefetcher) {
    with_shape(tile,
               [&]<int Height, int Panels>() { multiply_bytes<Sums, Height, Panels>(tile, prefetcher); });
  };
  const int wide_panels = linear_panels(lesser(in.rows, kLinearRows));
  cpu::multiply(int8_product(in.cols, kLinearRows, wide_panels, 1, multiply_any), in, weight, bias, out,
                write, threads);
}

}  // namespace

void linear_int8(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out, Write write,
                 int threads) {
  linear_bytes<ShortSums>(in, weight, bias, out, write, threads);
}

#ifdef COPPICE_ISA_AVX512
void linear_vnni(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out, Write write,
                 int threads) {
  linear_bytes<VnniSums>(in, weight, bias, out, write, threads);
}
#endif

}  // namespace coppice::COPPICE_ISA
