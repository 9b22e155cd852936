// out = in * weight^T for a packed weight, in any precision: the rows are packed once, and tasks multiply a
// block of them by a strip of panels, tile by tile. How that is divided cannot change a bit of the result.
#pragma once

#include "core/views.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/layers.h"

namespace coppice::cpu {

// A few input rows times a strip of adjacent panels.
struct Tile {
  const void* inputs;  // as Product::pack left them
  const char* panels;
  DType dtype;
  size_t panel_bytes;
  int chunks;         // of a row, in the tile's own unit
  const float* bias;  // of the strip's columns, or null
  Rows out;
  Write write;
};

// What differs between precisions and instruction sets.
struct Product {
  int tile_rows;  // at most. If there are several tiles, each is at least half as high.
  // The width of a strip. Strips are narrow if there would be too few for the threads, so a tile with no
  // more columns than that may read only `narrow_panels`.
  int wide_panels;
  int narrow_panels;
  int chunks;
  size_t row_bytes;  // packed, in whole cache lines. Every tile has room for `tile_rows` rows.
  size_t panel_bytes;
  // Writes row `index` of a tile of `height` rows. Other threads may be writing the others.
  void (*pack)(const float* row, int cols, void* tile, int index, int height);
  void (*multiply)(const Tile& tile, StripPrefetcher prefetcher);
  int row_step = 1;  // Tiles start at its multiples, and are then equal only to within that many rows.
  // Around the tiles of each task, on its thread. Both or neither.
  void (*before_task)() = nullptr;
  void (*after_task)() = nullptr;
};

// Part `index` of `total` things in `parts` nearly equal parts starts here.
COPPICE_INLINE int part_start(int total, int parts, int index) {
  return static_cast<int>(int64_t{total} * index / parts);
}

// A task is one part of a block of tiles, times one strip. They are in the order [block][strip][part], so
// that those who read the same weights are on one thread, or on its neighbours.
struct Division {
  int tiles;
  int blocks;
  int parts;  // of each block: 1 unless a thread would go without
  int strip_panels;
  int strips;

  COPPICE_INLINE int tasks() const { return blocks * strips * parts; }
};

Division divide(const Product& product, int rows, int outputs, int threads);

void multiply(const Product& product, const Rows& in, const PackedWeight& weight, const float* bias,
              const Rows& out, Write write, int threads);

}  // namespace coppice::cpu
