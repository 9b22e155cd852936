#include "kernels/cuda/linear.h"

namespace coppice::cuda {
namespace {

// A step with few rows has too few tiles to fill a GPU, so k is split as well. The split shapes the sums,
// so it follows from the weight's shape alone: never from the number of rows, nor from the GPU.
constexpr int kWantedBlocks = 256;
constexpr int kMinSplitDepth = 2 * kPanelDepth;

__global__ void add_splits_kernel(Product product) {
  const int row = static_cast<int>(grid_thread() / product.out.cols);
  const int col = static_cast<int>(grid_thread() % product.out.cols);
  if (row >= product.out.rows) return;
  float sum = 0;
  COPPICE_CUDA_UNROLL_4 for (int split = 0; split < product.splits; ++split) sum +=
      product.partial(split, row, col);
  product.finish(row, col, sum);
}

}  // namespace

void linear(Arena& arena, Product product, const Tiling& tiling) {
  const int depth = product.weight.cols;
  const int column_tiles = ceil_div(product.out.cols, tiling.cols);
  const int wanted_splits = greater(lesser(kWantedBlocks / column_tiles, depth / kMinSplitDepth), 1);
  product.split_depth = round_up(ceil_div(depth, wanted_splits), kPanelDepth);
  product.splits = ceil_div(depth, product.split_depth);

  const size_t outputs = static_cast<size_t>(product.out.rows) * product.out.cols;
  if (product.splits > 1) product.partials = arena.take<float>(product.splits * outputs).data();
  const dim3 blocks(ceil_div(product.out.rows, tiling.rows), column_tiles, product.splits);
  launch(arena.stream(), {"linear", blocks, tiling.threads, tiling.shared_bytes}, tiling.kernel, product);
  if (product.splits > 1)
    launch(arena.stream(), thread_for_each("linear", outputs), add_splits_kernel, product);
}

}  // namespace coppice::cuda
