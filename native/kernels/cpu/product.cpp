#include "kernels/cpu/product.h"

#include "core/memory.h"
#include "core/thread_pool.h"
#include "kernels/cpu/panels.h"

namespace coppice::cpu {
namespace {

// A block of packed rows should stay in L2 while the weights stream past, yet be tall enough to hide them.
constexpr size_t kRowBlockBytes = size_t{256} << 10;
constexpr int kMinBlockRows = 64;
constexpr int kProductTasksPerThread = 2;

int tiles_per_block(const Product& product) {
  return ceil_div(greater(kMinBlockRows, static_cast<int>(kRowBlockBytes / product.row_bytes)),
                  product.tile_rows);
}

// The calling thread's room for packed rows. It is not its scratch, which `pack` may use.
char* packing_room(size_t bytes) {
  thread_local Buffer room;
  thread_local size_t room_bytes = 0;
  if (room_bytes < bytes) {
    room = allocate_host(bytes);
    room_bytes = bytes;
  }
  return static_cast<char*>(room.get());
}

void multiply_wave(const Product& product, const Rows& in, const PackedWeight& weight, const float* bias,
                   const Rows& out, Write write, int threads) {
  const Division division = divide(product, in.rows, out.cols, threads);
  const int steps = ceil_div(in.rows, product.row_step);
  const auto first_row = [&](int tile) {
    return lesser(in.rows, product.row_step * part_start(steps, division.tiles, tile));
  };
  const size_t tile_bytes = product.tile_rows * product.row_bytes;
  char* const packed = packing_room(division.tiles * tile_bytes);

  parallel_rows(in.rows, in.cols, threads, [&](int row) {
    const int tile = static_cast<int>(((int64_t{row} / product.row_step + 1) * division.tiles - 1) / steps);
    const int first = first_row(tile);
    product.pack(in.row(row), in.cols, packed + tile * tile_bytes, row - first, first_row(tile + 1) - first);
  });

  const int strip_cols = division.strip_panels * kPanelRows;
  const size_t strip_bytes = division.strip_panels * product.panel_bytes;
  parallel_for(division.blocks * division.strips, threads, [&](int task) {
    const int block = task / division.strips;
    const int strip = task % division.strips;
    const int first_tile = part_start(division.tiles, division.blocks, block);
    const int tiles = part_start(division.tiles, division.blocks, block + 1) - first_tile;
    const int first_col = strip * strip_cols;
    const Rows strip_out = out.columns(first_col, lesser(strip_cols, out.cols - first_col));
    const char* panels = static_cast<const char*>(weight.data) + strip * strip_bytes;
    // The last strip prefetches itself, which saves the tile a branch.
    const char* next_strip = strip + 1 < division.strips ? panels + strip_bytes : panels;
    if (product.before_task) product.before_task();
    for (int index = 0; index < tiles; ++index) {
      const int tile = first_tile + index;
      const int first = first_row(tile);
      product.multiply(
          {packed + tile * tile_bytes, panels, weight.dtype, product.panel_bytes, product.chunks,
           bias ? bias + first_col : nullptr, strip_out.slice(first, first_row(tile + 1) - first), write},
          StripPrefetcher(next_strip, strip_bytes, index, tiles));
    }
    if (product.after_task) product.after_task();
  });
}

}  // namespace

// For more tasks, strips get narrow before blocks get short, since each block reads all the weights.
Division divide(const Product& product, int rows, int outputs, int threads) {
  const int wanted = threads == 1 ? 1 : threads * kProductTasksPerThread;
  const int tiles = ceil_div(rows, product.tile_rows);
  const int panels = ceil_div(outputs, kPanelRows);
  const int fewest_blocks = ceil_div(tiles, tiles_per_block(product));
  const bool is_wide = fewest_blocks * ceil_div(panels, product.wide_panels) >= wanted;
  const int strip_panels = is_wide ? product.wide_panels : product.narrow_panels;
  const int strips = ceil_div(panels, strip_panels);
  return {tiles, greater(fewest_blocks, lesser(tiles, ceil_div(wanted, strips))), strip_panels, strips};
}

// A wave has a block for each thread, which then tends to multiply the rows that it packed.
void multiply(const Product& product, const Rows& in, const PackedWeight& weight, const float* bias,
              const Rows& out, Write write, int threads) {
  const int waves = ceil_div(in.rows, threads * tiles_per_block(product) * product.tile_rows);
  for (int wave = 0; wave < waves; ++wave) {
    const int first = part_start(in.rows, waves, wave);
    const int rows = part_start(in.rows, waves, wave + 1) - first;
    multiply_wave(product, in.slice(first, rows), weight, bias, out.slice(first, rows), write, threads);
  }
}

}  // namespace coppice::cpu
