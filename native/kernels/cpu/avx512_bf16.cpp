// bf16 products by VDPBF16PS, which adds a pair of columns to each lane. The panels hold just such pairs.
#include "kernels/cpu/avx512_bf16.h"

#include "kernels/cpu/hardware_products.h"
#include "kernels/cpu/peak.h"

namespace coppice::avx512 {
namespace {

COPPICE_INLINE Reg add_pair_products(Reg sums, Reg a, Reg b) {
  __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}

template <int Height, int Panels>
__attribute__((noinline)) void multiply_pairs(const Tile& tile, StripPrefetcher prefetcher) {
  constexpr int kChunkPairs = cpu::kChunkCols / 2;
  constexpr int kLinePairs = kLineCols / 2;
  Reg sums[Height][Panels];
  COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
    COPPICE_UNROLL for (int p = 0; p < Panels; ++p) sums[row][p] = Reg{};
  }
  const char* line = tile.panels;
  for (size_t chunk = 0; chunk < static_cast<size_t>(tile.chunks); ++chunk) {
    const float* pairs =
        static_cast<const float*>(tile.inputs) + chunk / 2 * Height * kLinePairs + chunk % 2 * kChunkPairs;
    COPPICE_UNROLL for (int pair = 0; pair < kChunkPairs; ++pair, line += kCacheLineBytes) {
      prefetcher.before_lines(Panels);
      Reg weights[Panels];
      COPPICE_UNROLL for (int p = 0; p < Panels; ++p) weights[p] = reg_load(line + p * tile.panel_bytes);
      COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
        const Reg input = reg_splat(pairs[row * kLinePairs + pair]);
        COPPICE_UNROLL for (int p = 0; p < Panels; ++p) sums[row][p] =
            add_pair_products(sums[row][p], input, weights[p]);
      }
    }
  }
  alignas(64) float spilled[Height * Panels * kLanes];
  COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
    COPPICE_UNROLL for (int p = 0; p < Panels; ++p)
        store(spilled + (row * Panels + p) * kLanes, {sums[row][p]});
  }
  write_tile(tile, spilled, Panels * kLanes);
}

void multiply_any_pairs(const Tile& tile, StripPrefetcher prefetcher) {
  with_shape(tile, [&]<int Height, int Panels>() { multiply_pairs<Height, Panels>(tile, prefetcher); });
}

}  // namespace

void pack_bf16(const float* row, int cols, void* tile, int index, int height) {
  uint16_t* line = static_cast<uint16_t*>(tile) + index * kLineCols;
  for (int first = 0; first < cols; first += kLineCols, line += height * kLineCols) {
    COPPICE_UNROLL for (int half = 0; half < kLineCols; half += kLanes) {
      const int col = lesser(first + half, cols);
      const Reg values = load_some(row + col, cols - col).regs[0];
      __m256i rounded;
      __asm__ volatile("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(values));
      std::memcpy(line + half, &rounded, sizeof rounded);
    }
  }
}

void linear_dpbf16(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out,
                   Write write, int threads) {
  cpu::multiply(bf16_product(in.cols, kLinearRows, linear_panels(kLinearRows), multiply_any_pairs), in,
                weight, bias, out, write, threads);
}

double peak_dpbf16(int steps) {
  const Reg ones = opaque(reg_splat(1));
  run_chains(steps, [&](Reg chain) { return add_pair_products(chain, ones, ones); });
  return 2.0 * kLineCols * kPeakChains * steps;
}

}  // namespace coppice::avx512
