// The reference product, for weights of any dtype: each output is one chain of float32 FMAs along k.
#include "kernels/cuda/linear.h"
#include "kernels/cuda/quad.h"

namespace coppice::cuda {
namespace {

// The threads form a square, and each takes every 16th row and column of the tile.
constexpr int kFmaSide = 16;
constexpr int kFmaThreads = kFmaSide * kFmaSide;
constexpr int kFmaThreadCols = 4;
constexpr int kFmaCols = kFmaSide * kFmaThreadCols;
// A step is one panel deep, which the square loads as 16 rows of 16 quads at a time.
static_assert(kPanelDepth == kFmaSide * kQuad);

template <int ThreadRows>
struct FmaStep {
  Quad in[kFmaSide * ThreadRows][kFmaSide + 1];  // The odd length spreads a column over the banks.
  Quad weight[kFmaCols][kFmaSide + 1];
};

template <DType Type, int ThreadRows>
__global__ void __launch_bounds__(kFmaThreads, 1) fma_kernel(Product product) {
  FmaStep<ThreadRows>& step = *shared_memory<FmaStep<ThreadRows>>();
  const int x = thread_index() % kFmaSide;
  const int y = thread_index() / kFmaSide;
  const int first_row = static_cast<int>(blockIdx.x) * kFmaSide * ThreadRows;
  const int first_col = static_cast<int>(blockIdx.y) * kFmaCols;

  // The next step waits in registers while this one is multiplied. Widening it now would wait for its loads.
  Quad next_in[ThreadRows];
  StoredQuad<Type> next_weight[kFmaThreadCols];
  const auto fetch = [&](int k) {
    COPPICE_CUDA_UNROLL for (int i = 0; i < ThreadRows; ++i) {
      const int row = lesser(first_row + i * kFmaSide + y, product.in.rows - 1);
      next_in[i] = load_quad(product.in.row(row), k + x * kQuad, product.in.cols);
    }
    COPPICE_CUDA_UNROLL for (int j = 0; j < kFmaThreadCols; ++j) {
      next_weight[j] =
          load_stored_quad<Type>(packed_row(product.weight, first_col + j * kFmaSide + y), k + x * kQuad);
    }
  };

  float sums[ThreadRows][kFmaThreadCols] = {};
  fetch(product.first_k());
  for (int k = product.first_k(); k < product.end_k(); k += kPanelDepth) {
    COPPICE_CUDA_UNROLL for (int i = 0; i < ThreadRows; ++i) step.in[i * kFmaSide + y][x] = next_in[i];
    COPPICE_CUDA_UNROLL for (int j = 0; j < kFmaThreadCols; ++j) {
      step.weight[j * kFmaSide + y][x] = widen_quad<Type>(next_weight[j]);
    }
    __syncthreads();
    if (k + kPanelDepth < product.end_k()) fetch(k + kPanelDepth);
    COPPICE_CUDA_UNROLL_4 for (int quad = 0; quad < kFmaSide; ++quad) {
      COPPICE_CUDA_UNROLL for (int j = 0; j < kFmaThreadCols; ++j) {
        const Quad weight = step.weight[j * kFmaSide + x][quad];
        COPPICE_CUDA_UNROLL for (int i = 0; i < ThreadRows; ++i) {
          const Quad in = step.in[i * kFmaSide + y][quad];
          COPPICE_CUDA_UNROLL for (int e = 0; e < kQuad; ++e) sums[i][j] =
              fmaf(in.at[e], weight.at[e], sums[i][j]);
        }
      }
    }
    __syncthreads();
  }

  COPPICE_CUDA_UNROLL for (int i = 0; i < ThreadRows; ++i) {
    COPPICE_CUDA_UNROLL for (int j = 0; j < kFmaThreadCols; ++j) {
      product.emit(first_row + i * kFmaSide + y, first_col + j * kFmaSide + x, sums[i][j]);
    }
  }
}

template <int ThreadRows>
Tiling fma_tiling_of(DType dtype) {
  const auto kernel = dtype == DType::kF32    ? fma_kernel<DType::kF32, ThreadRows>
                      : dtype == DType::kBf16 ? fma_kernel<DType::kBf16, ThreadRows>
                                              : fma_kernel<DType::kF16, ThreadRows>;
  return {kernel, kFmaSide * ThreadRows, kFmaCols, kFmaThreads, sizeof(FmaStep<ThreadRows>)};
}

}  // namespace

Tiling fma_tiling(DType dtype, int rows) {
  return rows <= 2 * kFmaSide ? fma_tiling_of<1>(dtype) : fma_tiling_of<4>(dtype);
}

}  // namespace coppice::cuda
