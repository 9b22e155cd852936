// out = in * weight^T. Output columns lie in the vector lanes and each is one FMA chain over k, from 0
// upwards, so tile shapes, row counts and threads cannot change a bit of the result.
#include "core/scratch.h"
#include "core/thread_pool.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/simd/specialize.h"

namespace coppice::COPPICE_ISA {
namespace {

using cpu::kChunkCols;

constexpr size_t kCacheLineBytes = 64;
// A block of input rows should stay in L2 while the weights stream past, yet be tall enough to hide them.
constexpr size_t kRowBlockBytes = size_t{384} << 10;
constexpr int kMinRowBlock = 64;

// A few input rows times a strip of adjacent panels.
struct Tile {
  const float* inputs;  // [chunk][row][kChunkCols]
  const char* panels;
  size_t panel_bytes;
  int chunks;
  const float* bias;
  Rows out;
  Write write;
  const char* prefetch;  // this tile's share of the next strip
  int prefetch_lines;    // for each chunk
};

// Column `Odd` of the pair of columns at `pair`.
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

template <DType Type, int Odd, int Height, int Panels>
COPPICE_INLINE void add_column(Vec (&sums)[Height][Panels], const float* inputs, const char* pair,
                               size_t panel_bytes) {
  Vec weights[Panels];
  COPPICE_UNROLL for (int p = 0; p < Panels; ++p) weights[p] =
      load_weights<Type, Odd>(pair + p * panel_bytes);
  COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
    const Vec input = splat(inputs[row * kChunkCols + Odd]);
    COPPICE_UNROLL for (int p = 0; p < Panels; ++p) accumulate(sums[row][p], input, weights[p]);
  }
}

// sums: [rows][width]
void write_tile(const Tile& tile, const float* sums, int width) {
  const Rows out = tile.out;
  for (int col = 0; col < out.cols; col += kLanes) {
    const int count = out.cols - col;
    const Vec bias = tile.bias ? load_some(tile.bias + col, count) : zeros();
    for (int row = 0; row < out.rows; ++row) {
      float* target = out.row(row) + col;
      const Vec value = load(sums + row * width + col) + bias;
      store_some(target, count, tile.write == Write::kAdd ? load_some(target, count) + value : value);
    }
  }
}

template <DType Type, int Height>
__attribute__((noinline)) void multiply_tile(const Tile& tile) {
  constexpr int kPanels = linear_panels(Height);
  static_assert(kPanels <= cpu::kMaxTilePanels);
  constexpr size_t kPairBytes = size_of(Type) * 2 * kLanes;
  Vec sums[Height][kPanels];
  COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
    COPPICE_UNROLL for (int p = 0; p < kPanels; ++p) sums[row][p] = zeros();
  }
  const float* inputs = tile.inputs;
  const char* pair = tile.panels;
  const char* prefetch = tile.prefetch;
  for (int chunk = 0; chunk < tile.chunks; ++chunk, inputs += Height * kChunkCols) {
    for (int line = 0; line < tile.prefetch_lines; ++line, prefetch += kCacheLineBytes) {
      __builtin_prefetch(prefetch, 0, 2);
    }
    _Pragma("GCC unroll 1") for (int col = 0; col < kChunkCols; col += 2, pair += kPairBytes) {
      add_column<Type, 0>(sums, inputs + col, pair, tile.panel_bytes);
      add_column<Type, 1>(sums, inputs + col, pair, tile.panel_bytes);
    }
  }
  alignas(64) float spilled[Height * kPanels * kLanes];
  COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
    COPPICE_UNROLL for (int p = 0; p < kPanels; ++p)
        store(spilled + (row * kPanels + p) * kLanes, sums[row][p]);
  }
  write_tile(tile, spilled, kPanels * kLanes);
}

// Interleaves a tile's rows by chunks, so that the kernel finds them all at constant offsets of one pointer.
void pack_inputs(const Rows& in, float* packed) {
  for (int col = 0; col < in.cols; col += kChunkCols) {
    for (int row = 0; row < in.rows; ++row, packed += kChunkCols) {
      store(packed, load_some(in.row(row) + col, in.cols - col));
    }
  }
}

// Part `index` of `total` things in `parts` nearly equal parts starts here.
int part_start(int total, int parts, int index) { return static_cast<int>(int64_t{total} * index / parts); }

}  // namespace

void linear(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out, Write write,
            int threads) {
  static_assert(linear_panels((kLinearRows + 1) / 2) == linear_panels(kLinearRows),
                "the tiles of one product are at least half the full height, and must be equally wide");
  if (in.rows == 0) return;
  const int chunks = ceil_div(in.cols, kChunkCols);
  const size_t padded_cols = static_cast<size_t>(chunks) * kChunkCols;
  const size_t panel_bytes = cpu::panel_bytes(weight.dtype, weight.cols);
  const int strip_panels = linear_panels(lesser(in.rows, kLinearRows));
  const int strip_cols = strip_panels * kLanes;
  const size_t strip_bytes = strip_panels * panel_bytes;
  const int strips = ceil_div(out.cols, strip_cols);

  const int tiles = ceil_div(in.rows, kLinearRows);
  const int block_rows =
      greater(kMinRowBlock, static_cast<int>(kRowBlockBytes / sizeof(float) / padded_cols));
  const int blocks = ceil_div(tiles, ceil_div(block_rows, kLinearRows));
  const size_t block_floats = padded_cols * kLinearRows * ceil_div(tiles, blocks);
  const uint64_t first_tag = fresh_scratch_tags(blocks);

  parallel_for(blocks * strips, threads, [&](int task) {
    const int block = task / strips;
    const int strip = task % strips;
    const int first_tile = part_start(tiles, blocks, block);
    const int end_tile = part_start(tiles, blocks, block + 1);
    // Each thread packs its own copy of the block: cheaper than a barrier, and it lands in the right cache.
    const Scratch packed = thread_scratch(block_floats, first_tag + block);
    const Rows strip_out = out.columns(strip * strip_cols, lesser(strip_cols, out.cols - strip * strip_cols));

    Tile tile{};
    tile.panels = static_cast<const char*>(weight.data) + strip * strip_bytes;
    tile.panel_bytes = panel_bytes;
    tile.chunks = chunks;
    tile.bias = bias ? bias + strip * strip_cols : nullptr;
    tile.write = write;
    tile.prefetch = tile.panels + strip_bytes;
    const int chunk_lines = strip + 1 < strips ? static_cast<int>(strip_bytes / kCacheLineBytes / chunks) : 0;

    float* inputs = packed.data;
    for (int index = first_tile; index < end_tile; ++index) {
      const int first_row = part_start(in.rows, tiles, index);
      const int height = part_start(in.rows, tiles, index + 1) - first_row;
      if (!packed.kept) pack_inputs(in.slice(first_row, height), inputs);
      tile.inputs = inputs;
      tile.out = strip_out.slice(first_row, height);
      tile.prefetch_lines = part_start(chunk_lines, end_tile - first_tile, index - first_tile + 1) -
                            part_start(chunk_lines, end_tile - first_tile, index - first_tile);
      with_dtype(weight.dtype, [&]<DType Type>() {
        with_count<kLinearRows>(height, [&]<int Height>() { multiply_tile<Type, Height>(tile); });
      });
      inputs += height * padded_cols;
      tile.prefetch += kCacheLineBytes * tile.prefetch_lines * chunks;
    }
  });
}

}  // namespace coppice::COPPICE_ISA
