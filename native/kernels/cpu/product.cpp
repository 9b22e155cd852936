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

// The rows of a wave in their tiles. Tasks hold it by value, like all that they read: each reference to the
// caller's stack would be another wait for another core.
struct PackedRows {
  char* data;
  size_t tile_bytes;
  int rows;
  int row_step;
  int steps;
  int tiles;

  char* tile(int index) const { return data + index * tile_bytes; }
  int first_row(int tile) const { return lesser(rows, row_step * part_start(steps, tiles, tile)); }
  int tile_of(int row) const { return static_cast<int>(((int64_t{row} / row_step + 1) * tiles - 1) / steps); }
};

PackedRows pack_rows(const Product& product, const Rows& in, int tiles, int threads) {
  const size_t tile_bytes = product.tile_rows * product.row_bytes;
  const PackedRows packed{packing_room(tiles * tile_bytes),    tile_bytes, in.rows, product.row_step,
                          ceil_div(in.rows, product.row_step), tiles};
  parallel_rows(in.rows, in.cols, threads, [packed, in, pack = product.pack](int row) {
    const int tile = packed.tile_of(row);
    const int first = packed.first_row(tile);
    pack(in.row(row), in.cols, packed.tile(tile), row - first, packed.first_row(tile + 1) - first);
  });
  return packed;
}

// Stores leave in order, so one that waits for its line would hold up the next tile's.
void prefetch_outputs(const Rows& out) {
  for (int col = 0; col < out.cols; col += kCacheLineBytes / sizeof(float)) {
    for (int row = 0; row < out.rows; ++row) prefetch_to_write(out.row(row) + col);
  }
}

// Whether a thread starts at this task, if each has an equal range. It is only a guess about the pool.
bool starts_range(int task, int tasks, int threads) {
  return part_start(tasks, threads, static_cast<int>(ceil_div<int64_t>(int64_t{task} * threads, tasks))) ==
         task;
}

void multiply_wave(const Product& product, const Rows& in, const PackedWeight& weight, const float* bias,
                   const Rows& out, Write write, int threads) {
  const Division division = divide(product, in.rows, out.cols, threads);
  const PackedRows packed = pack_rows(product, in, division.tiles, threads);
  const int strip_cols = division.strip_panels * kPanelRows;
  const size_t strip_bytes = division.strip_panels * product.panel_bytes;

  parallel_for(division.tasks(), threads, [=](int task) {
    const int strip = task / division.parts % division.strips;
    const int part = task / division.parts / division.strips * division.parts + task % division.parts;
    const int first_tile = part_start(division.tiles, division.blocks * division.parts, part);
    const int tiles = part_start(division.tiles, division.blocks * division.parts, part + 1) - first_tile;
    const int first_col = strip * strip_cols;
    const Rows strip_out = out.columns(first_col, lesser(strip_cols, out.cols - first_col));
    const char* panels = static_cast<const char*>(weight.data) + strip * strip_bytes;
    Tile tile{nullptr,        panels,
              weight.dtype,   product.panel_bytes,
              product.chunks, bias ? bias + first_col : nullptr,
              strip_out,      write};
    // Otherwise the strip prefetches itself, which saves the tile a branch.
    const bool next_is_ours = strip + 1 < division.strips && task % division.parts == division.parts - 1 &&
                              !starts_range(task + 1, division.tasks(), threads);
    StripPrefetcher prefetcher(next_is_ours ? panels + strip_bytes : panels, tiles);
    const size_t prefetched_bytes = strip_bytes / tiles;

    if (product.before_task) product.before_task();
    for (int index = first_tile, row = packed.first_row(index); index < first_tile + tiles; ++index) {
      tile.inputs = packed.tile(index);
      tile.out = strip_out.slice(row, packed.first_row(index + 1) - row);
      prefetch_outputs(tile.out);
      product.multiply(tile, prefetcher);
      prefetcher.skip(prefetched_bytes);
      row += tile.out.rows;
    }
    if (product.after_task) product.after_task();
  });
}

}  // namespace

// For more tasks, blocks get short before strips get narrow, which makes a tile less efficient.
Division divide(const Product& product, int rows, int outputs, int threads) {
  const int wanted = threads == 1 ? 1 : threads * kProductTasksPerThread;
  const int tiles = ceil_div(rows, product.tile_rows);
  const int blocks = ceil_div(tiles, tiles_per_block(product));
  const int most_parts = tiles / blocks;
  const int panels = ceil_div(outputs, kPanelRows);
  const bool is_wide = int64_t{blocks} * most_parts * ceil_div(panels, product.wide_panels) >= wanted;
  const int strip_panels = is_wide ? product.wide_panels : product.narrow_panels;
  const int strips = ceil_div(panels, strip_panels);
  return {tiles, blocks, lesser(most_parts, ceil_div(wanted, blocks * strips)), strip_panels, strips};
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
