#include "kernels/cpu/tile.h"

#include "kernels/cpu/panels.h"

namespace coppice::COPPICE_ISA {
namespace {

using cpu::kChunkCols;

template <DType Type, int Odd, int Height, int Panels>
COPPICE_INLINE void add_column(Vec (&sums)[Height][Panels], const float* inputs, const char* pair,
                               size_t panel_bytes) {
  if constexpr (Type == DType::kF32) {  // Twice the traffic from L2, which needs a head start.
    COPPICE_UNROLL for (int p = 0; p < Panels; ++p)
        __builtin_prefetch(pair + p * panel_bytes + (8 + Odd) * kCacheLineBytes);
  }
  Vec weights[Panels];
  COPPICE_UNROLL for (int p = 0; p < Panels; ++p) weights[p] =
      load_weights<Type, Odd>(pair + p * panel_bytes);
  COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
    const Vec input = splat(inputs[row * kChunkCols + Odd]);
    COPPICE_UNROLL for (int p = 0; p < Panels; ++p) accumulate(sums[row][p], input, weights[p]);
  }
}

template <DType Type, int Height, int Panels, class Prefetcher>
__attribute__((noinline)) void multiply_tile(const Tile& tile, Prefetcher prefetcher) {
  static_assert(Panels <= cpu::kMaxTilePanels);
  constexpr size_t kPairBytes = size_of(Type) * 2 * kLanes;
  constexpr int kPairLines = Panels * kPairBytes / kCacheLineBytes;
  Vec sums[Height][Panels];
  COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
    COPPICE_UNROLL for (int p = 0; p < Panels; ++p) sums[row][p] = zeros();
  }
  const auto* inputs = static_cast<const float*>(tile.inputs);
  const char* pair = tile.panels;
  for (int chunk = 0; chunk < tile.chunks; ++chunk, inputs += Height * kChunkCols) {
    prefetcher.before_chunk();
    COPPICE_UNROLL for (int col = 0; col < kChunkCols; col += 2, pair += kPairBytes) {
      prefetcher.before_lines(kPairLines - kPairLines / 2);
      add_column<Type, 0>(sums, inputs + col, pair, tile.panel_bytes);
      prefetcher.before_lines(kPairLines / 2);
      add_column<Type, 1>(sums, inputs + col, pair, tile.panel_bytes);
    }
  }
  if (!tile.bias && tile.out.cols == Panels * kLanes) [[likely]] {  // write_tile, straight from the registers
    const Rows out = tile.out;
    const bool adding = tile.write == Write::kAdd;
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
      COPPICE_UNROLL for (int p = 0; p < Panels; ++p) {
        float* target = out.row(row) + p * kLanes;
        store(target, adding ? load(target) + sums[row][p] : sums[row][p]);
      }
    }
    return;
  }
  alignas(64) float spilled[Height * Panels * kLanes];
  COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
    COPPICE_UNROLL for (int p = 0; p < Panels; ++p)
        store(spilled + (row * Panels + p) * kLanes, sums[row][p]);
  }
  write_tile(tile, spilled, Panels * kLanes);
}

}  // namespace

void write_tile(const Tile& tile, const float* sums, int width) {
  const Rows out = tile.out;
  for (int col = 0; col < out.cols; col += kLanes) {
    const int count = out.cols - col;
    const Vec bias =
        tile.bias ? load_some(tile.bias + col, count) : splat(-0.0F);  // x + -0 is x, even for -0
    for (int row = 0; row < out.rows; ++row) {
      float* target = out.row(row) + col;
      const Vec value = load(sums + row * width + col) + bias;
      store_some(target, count, tile.write == Write::kAdd ? load_some(target, count) + value : value);
    }
  }
}

void multiply(const Tile& tile, StripPrefetcher prefetcher) {
  with_dtype(tile.dtype, [&]<DType Type>() {
    with_shape(tile,
               [&]<int Height, int Panels>() { multiply_tile<Type, Height, Panels>(tile, prefetcher); });
  });
}

void multiply(const Tile& tile, RegionPrefetcher& prefetcher) {
  with_count<kLinearRows>(tile.out.rows, [&]<int Height>() {
    multiply_tile<DType::kF32, Height, linear_panels(Height), RegionPrefetcher&>(tile, prefetcher);
  });
}

}  // namespace coppice::COPPICE_ISA
