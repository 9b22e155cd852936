// The register tile behind every matrix product. Output columns lie in the vector lanes and each is one FMA
// chain over k, from 0 upwards, so the tile's shape cannot change a bit of the result.
#pragma once

#include "kernels/cpu/product.h"
#include "kernels/cpu/simd/specialize.h"

namespace coppice::COPPICE_ISA {

using cpu::kCacheLineBytes;
using cpu::part_start;
using cpu::RegionPrefetcher;
using cpu::StripPrefetcher;
using cpu::Tile;

// Column `Odd` of the pair of a panel's columns at `pair`.
template <DType Type, int Odd>
COPPICE_INLINE Vec load_weights(const char* pair) {
  if constexpr (Type == DType::kBf16) {
    // Hides that both columns load the same address: keeping the word for the second would spill a register.
    if constexpr (Odd) __asm__("" : "+r"(pair));
    const Vec words = load(reinterpret_cast<const float*>(pair));
    return Odd ? and_bits(words, 0xffff0000U) : shift_bits_left(words, 16);
  }
  return load_as_float<Type>(pair, size_t{Odd} * kLanes);
}

// Rows in nearly equal tiles are at least half the full height, so a product's tiles are equally wide.
static_assert(linear_panels((kLinearRows + 1) / 2) == linear_panels(kLinearRows));

// Up to kLinearRows rows times linear_panels(rows) panels, or one. The inputs are floats,
// [chunk][row][kChunkCols], so that all rows are at constant offsets of one pointer.
void multiply(const Tile& tile, StripPrefetcher prefetcher);
void multiply(const Tile& tile, RegionPrefetcher& prefetcher);  // of float32 panels

// Adds the bias to sums of [rows][width], and writes them out.
void write_tile(const Tile& tile, const float* sums, int width);

// Calls body<Height, Panels>() for the shape of a tile.
template <class Body>
COPPICE_INLINE void with_shape(const Tile& tile, const Body& body) {
  with_count<kLinearRows>(tile.out.rows, [&]<int Height>() {
    if (tile.out.cols <= kLanes) return body.template operator()<Height, 1>();
    body.template operator()<Height, linear_panels(Height)>();
  });
}

}  // namespace coppice::COPPICE_ISA
