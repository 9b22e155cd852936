#pragma once

#include "kernels/cuda/panels.h"
#include "kernels/cuda/queue.h"

namespace coppice::cuda {

// out = in * weight^T + bias, in tiles: block (x, y, z) takes row tile x, column tile y and split z of k.
struct Product {
  Rows in;
  PackedWeight weight;
  const float* bias;
  Rows out;
  Write write;
  int splits = 1;
  int split_depth = 0;        // whole panels
  float* partials = nullptr;  // [split][row][col], if there are several

  __device__ int first_k() const { return static_cast<int>(blockIdx.z) * split_depth; }
  __device__ int end_k() const { return lesser(first_k() + split_depth, in.cols); }
  __device__ float& partial(int split, int row, int col) const {
    return partials[(static_cast<size_t>(split) * out.rows + row) * out.cols + col];
  }

  __device__ void finish(int row, int col, float sum) const {
    float& target = out.row(row)[col];
    if (bias) sum += bias[col];
    target = write == Write::kAdd ? target + sum : sum;
  }

  // Takes this block's sum for one output, which may lie outside the matrix.
  __device__ void emit(int row, int col, float sum) const {
    if (row >= out.rows || col >= out.cols) return;
    if (splits == 1) {
      finish(row, col, sum);
    } else {
      partial(static_cast<int>(blockIdx.z), row, col) = sum;
    }
  }
};

// A kernel for one shape of tile. Those of one family differ in height alone, and give the same bits.
struct Tiling {
  void (*kernel)(Product);
  int rows;
  int cols;
  int threads;
  size_t shared_bytes;
};

Tiling fma_tiling(DType dtype, int rows);
Tiling mma_tiling(int rows);  // for bf16 weights

void linear(Arena& arena, Product product, const Tiling& tiling);

}  // namespace coppice::cuda
