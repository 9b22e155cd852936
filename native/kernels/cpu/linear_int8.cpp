// out = in * weight^T in integers. A row of the result depends on that row of the input alone.
#include "kernels/cpu/int8_tile.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/tile.h"

namespace coppice::COPPICE_ISA {
namespace {

using cpu::kChunkCols;

using cpu::kRotationCols;

// Goes through a chunk four columns at a time, and calls body(col, row, register, inputs, weights).
template <int Height, int Width, class Body>
COPPICE_INLINE void for_each_product(const Tile& tile, size_t chunk, StripPrefetcher& prefetcher,
                                     const Body& body) {
  const uint8_t* inputs =
      static_cast<const uint8_t*>(tile.inputs) + chunk / 4 * Height * kRotationCols + chunk % 4 * kChunkCols;
  const char* panels = tile.panels + chunk * kChunkCols * kLanes;
  COPPICE_UNROLL for (int col = 0; col < kChunkCols; col += 4) {
    prefetcher.before_lines(Width / kRegs);
    RegBits weights[Width];
    COPPICE_UNROLL for (int r = 0; r < Width; ++r) weights[r] =
        bits_of(reg_load(panels + r / kRegs * tile.panel_bytes + col * kLanes + r % kRegs * sizeof(Reg)));
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
      uint32_t four;
      std::memcpy(&four, inputs + row * kRotationCols + col, sizeof four);
      const RegBits input = RegBits{} + four;
      COPPICE_UNROLL for (int r = 0; r < Width; ++r) body(col, row, r, input, weights[r]);
    }
  }
}

COPPICE_INLINE RegShorts pinned_shorts(RegShorts shorts) {
  Reg reg = __builtin_bit_cast(Reg, shorts);
  reg_pin(reg);
  return __builtin_bit_cast(RegShorts, reg);
}

// The registers hold a chunk's 16-bit sums. The 32-bit totals stay in L1, which costs less than a smaller
// tile.
struct ShortSums {
  template <int Height, int Width>
  COPPICE_INLINE static void add(RegInts (&totals)[Height][Width], const Tile& tile,
                                 StripPrefetcher& prefetcher) {
    for (int chunk = 0; chunk < 4 * tile.chunks; ++chunk) {
      RegShorts sums[Height][Width] = {};
      const auto add_product = [&](int col, int row, int r, RegBits input,
                                   RegBits weights) __attribute__((always_inline)) {
        const RegShorts products = reg_multiply_bytes(input, weights);
        sums[row][r] = pinned_shorts(col == 0 ? products : sums[row][r] + products);
      };
      for_each_product<Height, Width>(tile, chunk, prefetcher, add_product);
      auto* in_memory = totals;
      __asm__("" : "+r"(in_memory));  // Or the compiler would try to keep them in registers too.
      COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
        COPPICE_UNROLL for (int r = 0; r < Width; ++r) in_memory[row][r] += reg_add_pairs(sums[row][r]);
      }
    }
  }
};

#ifdef COPPICE_ISA_AVX512
// VNNI keeps 32-bit sums in the registers. The totals come out the same, since neither way rounds.
struct VnniSums {
  template <int Height, int Width>
  COPPICE_INLINE static void add(RegInts (&totals)[Height][Width], const Tile& tile,
                                 StripPrefetcher& prefetcher) {
    RegInts sums[Height][Width];
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
      COPPICE_UNROLL for (int r = 0; r < Width; ++r) sums[row][r] = totals[row][r];
    }
    const auto add_product =
        [&](int /*col*/, int row, int r, RegBits input, RegBits weights)
            __attribute__((always_inline)) { sums[row][r] = reg_add_dots(sums[row][r], input, weights); };
    for (int chunk = 0; chunk < 4 * tile.chunks; ++chunk)
      for_each_product<Height, Width>(tile, chunk, prefetcher, add_product);
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
      COPPICE_UNROLL for (int r = 0; r < Width; ++r) totals[row][r] = sums[row][r];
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
