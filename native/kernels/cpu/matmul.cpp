// out = left * right for the caller's own matrices, which are packed a cache-sized piece at a time.
#include "core/scratch.h"
#include "core/thread_pool.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/simd/specialize.h"
#include "kernels/cpu/simd/transpose.h"
#include "kernels/cpu/tile.h"

namespace coppice::COPPICE_ISA {
namespace {

using cpu::Operand;

constexpr int kBlockRows = 256;
constexpr int kBlockDepth = 288;
constexpr int kMaxBlockStrips = 64;

// A rectangle of a matrix as it is stored. Of a packed one, each row is a panel.
struct Piece {
  const char* data;
  DType dtype;
  int rows;
  int cols;
  size_t stride_bytes;

  void prefetch_with(RegionPrefetcher& prefetcher) const {
    prefetcher.add(data, cols * size_of(dtype), rows, stride_bytes);
  }
};

// The part of an operand that plays rows [row, row + rows) and columns [col, col + cols) in the product.
Piece piece_of(const Operand& operand, int row, int rows, int col, int cols) {
  const size_t size = size_of(operand.dtype);
  const auto* data = static_cast<const char*>(operand.data);
  if (operand.packed) {
    const size_t panel_bytes = cpu::panel_bytes(operand.dtype, operand.cols);
    return {data + row / kLanes * panel_bytes + size * col * kLanes, operand.dtype, ceil_div(rows, kLanes),
            round_up(cols, kLanes) * kLanes, panel_bytes};
  }
  if (operand.transposed) {
    return {data + (col * operand.stride + row) * size, operand.dtype, cols, rows, operand.stride * size};
  }
  return {data + (row * operand.stride + col) * size, operand.dtype, rows, cols, operand.stride * size};
}

// The 16 x 16 square at (row, col) as float32, padded with zeros.
void widen_square(const Piece& piece, int row, int col, float* out) {
  const int cols = lesser(kLanes, piece.cols - col);
  for (int i = 0; i < kLanes; ++i, out += kLanes) {
    store(out, zeros());
    if (row + i >= piece.rows) continue;
    const char* source = piece.data + (row + i) * piece.stride_bytes;
    if (cols == kLanes) {
      with_dtype(piece.dtype, [&]<DType Type>() { store(out, load_as_float<Type>(source, col)); });
    } else {
      for (int lane = 0; lane < cols; ++lane) out[lane] = element_at(source, piece.dtype, col + lane);
    }
  }
}

// Writes the square's 16 rows, or its 16 columns, one after another.
__attribute__((noinline)) void copy_square(const Piece& piece, int row, int col, bool by_columns,
                                           float* out) {
  const char* source = piece.data + row * piece.stride_bytes + col * sizeof(float);
  size_t stride_bytes = piece.stride_bytes;
  if (piece.dtype != DType::kF32 || row + kLanes > piece.rows || col + kLanes > piece.cols) {
    widen_square(piece, row, col, out);
    source = reinterpret_cast<const char*>(out);
    stride_bytes = kLanes * sizeof(float);
  }
  Vec square[kLanes];
  COPPICE_UNROLL for (int i = 0; i < kLanes; ++i) square[i] =
      load(reinterpret_cast<const float*>(source + i * stride_bytes));
  if (by_columns) transpose(square);
  COPPICE_UNROLL for (int i = 0; i < kLanes; ++i) store(out + i * kLanes, square[i]);
}

// Transposes 16 columns of a panel into its 16 rows, so that a weight serves both directions from one copy.
template <DType Type>
__attribute__((noinline)) void unpack_square(const char* source, float* out) {
  Vec square[kLanes];
  COPPICE_UNROLL for (int col = 0; col < kLanes; col += 2, source += size_of(Type) * 2 * kLanes) {
    square[col] = load_weights<Type, 0>(source);
    square[col + 1] = load_weights<Type, 1>(source);
  }
  transpose(square);
  COPPICE_UNROLL for (int row = 0; row < kLanes; ++row) store(out + row * kLanes, square[row]);
}

// A block of the output, computed by one thread.
class BlockProduct {
 public:
  BlockProduct(const Operand& left, const Operand& right, const Rows& out, int first_row, int first_col)
      : left_(left),
        right_(right),
        out_(out),
        first_row_(first_row),
        first_col_(first_col),
        tiles_(ceil_div(out.rows, kLinearRows)),
        strip_cols_(linear_panels(lesser(out.rows, kLinearRows)) * kLanes) {
    inputs_ = thread_scratch(size_t{kBlockDepth} * (kBlockRows + strip_cols_));
    panels_ = inputs_ + size_t{kBlockDepth} * kBlockRows;
  }

  void compute(Write write) {
    const int total_depth = left_.transposed ? left_.rows : left_.cols;
    const int strips = ceil_div(out_.cols, strip_cols_);
    for (int k = 0; k < total_depth; k += kBlockDepth, write = Write::kAdd) {
      const int depth = lesser(kBlockDepth, total_depth - k);
      const int next_depth = lesser(kBlockDepth, total_depth - k - depth);
      const int chunks = ceil_div(depth, kLanes);
      pack_left(k, depth);
      for (int strip = 0; strip < strips; ++strip) {
        pack_right(right_piece(k, depth, strip), chunks);
        RegionPrefetcher prefetcher;
        if (next_depth > 0) {
          const int row = part_start(out_.rows, strips, strip);
          const int rows = part_start(out_.rows, strips, strip + 1) - row;
          piece_of(left_, first_row_ + row, rows, k + depth, next_depth).prefetch_with(prefetcher);
        }
        if (strip + 1 < strips) {
          const Rows next = out_strip(strip + 1);
          prefetcher.add(next.data, next.cols * sizeof(float), next.rows, next.stride * sizeof(float));
          right_piece(k, depth, strip + 1).prefetch_with(prefetcher);
        } else if (next_depth > 0) {
          right_piece(k + depth, next_depth, 0).prefetch_with(prefetcher);
        }
        prefetcher.spread_over(static_cast<size_t>(tiles_) * chunks);
        multiply_strip(out_strip(strip), chunks, write, prefetcher);
      }
    }
  }

 private:
  Rows out_strip(int strip) const {
    return out_.columns(strip * strip_cols_, lesser(strip_cols_, out_.cols - strip * strip_cols_));
  }

  Piece right_piece(int k, int depth, int strip) const {
    return piece_of(right_, k, depth, first_col_ + strip * strip_cols_, out_strip(strip).cols);
  }

  void pack_left(int k, int depth) {
    const int chunks = ceil_div(depth, kLanes);
    // Where each row's first chunk goes, and how far apart its chunks are.
    float* targets[kBlockRows];
    int steps[kBlockRows];
    for (int tile = 0; tile < tiles_; ++tile) {
      const int first = part_start(out_.rows, tiles_, tile);
      const int height = part_start(out_.rows, tiles_, tile + 1) - first;
      for (int row = 0; row < height; ++row) {
        targets[first + row] = inputs_ + (first * chunks + row) * kLanes;
        steps[first + row] = height * kLanes;
      }
    }
    const Piece piece = piece_of(left_, first_row_, out_.rows, k, depth);
    const bool transposed = left_.transposed;
    alignas(64) float square[kLanes * kLanes];
    for (int i = 0; i < piece.rows; i += kLanes) {
      for (int j = 0; j < piece.cols; j += kLanes) {
        copy_square(piece, i, j, transposed, square);
        const int first = transposed ? j : i;
        const int chunk = (transposed ? i : j) / kLanes;
        for (int row = first; row < lesser(first + kLanes, out_.rows); ++row) {
          store(targets[row] + chunk * steps[row], load(square + (row - first) * kLanes));
        }
      }
    }
  }

  // Panels past the piece keep whatever they held: their products are never written out.
  void pack_right(const Piece& piece, int chunks) {
    if (right_.packed) return unpack_right(piece, chunks);
    const bool transposed = right_.transposed;
    for (int i = 0; i < piece.rows; i += kLanes) {
      for (int j = 0; j < piece.cols; j += kLanes) {
        copy_square(piece, i, j, transposed,
                    panels_ + (transposed ? i * chunks + j : j * chunks + i) * kLanes);
      }
    }
  }

  void unpack_right(const Piece& piece, int chunks) {
    constexpr int kSquare = kLanes * kLanes;
    with_dtype(piece.dtype, [&]<DType Type>() {
      for (int chunk = 0; chunk < chunks; ++chunk) {
        for (int at = 0; at < piece.cols; at += kSquare) {
          unpack_square<Type>(piece.data + chunk * piece.stride_bytes + at * size_of(Type),
                              panels_ + at * chunks + chunk * kSquare);
        }
      }
    });
  }

  void multiply_strip(const Rows& out, int chunks, Write write, RegionPrefetcher& prefetcher) const {
    const size_t panel_bytes = cpu::panel_bytes(DType::kF32, chunks * kLanes);
    for (int tile = 0; tile < tiles_; ++tile) {
      const int first = part_start(out.rows, tiles_, tile);
      const int height = part_start(out.rows, tiles_, tile + 1) - first;
      multiply({inputs_ + first * chunks * kLanes, reinterpret_cast<const char*>(panels_), DType::kF32,
                panel_bytes, chunks, nullptr, out.slice(first, height), write},
               prefetcher);
    }
  }

  const Operand& left_;
  const Operand& right_;
  Rows out_;
  int first_row_;
  int first_col_;
  int tiles_;
  int strip_cols_;
  float* inputs_;
  float* panels_;
};

}  // namespace

void matmul(const Operand& left, const Operand& right, const Rows& out, Write write, int threads) {
  static_assert(cpu::kChunkCols == kLanes && kBlockDepth % kLanes == 0);
  if (out.rows == 0) return;
  constexpr int kStripCols = linear_panels(kLinearRows) * kLanes;
  const int strips = ceil_div(out.cols, kStripCols);
  const int row_blocks = ceil_div(out.rows, kBlockRows);
  const int wanted = ceil_div(threads, row_blocks);
  const int col_blocks = lesser(strips, greater(wanted, ceil_div(strips, kMaxBlockStrips)));
  parallel_for(row_blocks * col_blocks, threads, [&](int task) {
    const int row = part_start(out.rows, row_blocks, task / col_blocks);
    const int end_row = part_start(out.rows, row_blocks, task / col_blocks + 1);
    const int col = part_start(strips, col_blocks, task % col_blocks) * kStripCols;
    const int end_col = lesser(out.cols, part_start(strips, col_blocks, task % col_blocks + 1) * kStripCols);
    BlockProduct(left, right, out.slice(row, end_row - row).columns(col, end_col - col), row, col)
        .compute(write);
  });
}

}  // namespace coppice::COPPICE_ISA
