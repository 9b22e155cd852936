#include "kernels/cuda/kernels.h"
#include "kernels/cuda/quad.h"
#include "kernels/cuda/reduce.h"

namespace coppice::cuda {
namespace {

constexpr int kMaxNormThreads = 256;

// Block (row, head) normalises one run of norm.width columns. A thread writes only what it alone read.
__global__ void __launch_bounds__(kMaxNormThreads)
    norm_kernel(Norm norm, Rows in, const int* rows, Rows out, Write write) {
  BlockReducer& reducer = *shared_memory<BlockReducer>();
  const int row = static_cast<int>(blockIdx.x);
  const int width = norm.width;
  const int col = static_cast<int>(blockIdx.y) * width;
  const float* const source = in.row(rows ? rows[row] : row) + col;

  const auto mean_of = [&](const auto& term) {
    float sum = 0;
    for (int first = thread_index() * kQuad; first < width; first += thread_count() * kQuad) {
      const Quad x = load_quad(source, first, width);
      COPPICE_CUDA_UNROLL for (int i = 0; i < kQuad; ++i) sum += first + i < width ? term(x.at[i]) : 0;
    }
    return static_cast<float>(reducer.sum(sum) / width);
  };
  const float mean = norm.kind == NormKind::kLayer ? mean_of([](float x) { return x; }) : 0;
  const float scale = 1 / sqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + norm.epsilon);

  for (int first = thread_index() * kQuad; first < width; first += thread_count() * kQuad) {
    const Quad x = load_quad(source, first, width);
    const Quad weight = load_quad(norm.weight, first, width);
    const Quad bias = norm.bias ? load_quad(norm.bias, first, width) : Quad{};
    Quad values = quad_of([&](int i) { return fmaf((x.at[i] - mean) * scale, weight.at[i], bias.at[i]); });
    if (write == Write::kAdd) {
      const Quad before = load_quad(out.row(row) + col, first, width);
      values = quad_of([&](int i) { return before.at[i] + values.at[i]; });
    }
    store_quad(out.row(row) + col, first, width, values);
  }
}

}  // namespace

void norm(const Stream& stream, const Norm& norm, const Rows& in, const int* rows, const Rows& out,
          Write write) {
  const int threads = lesser(round_up(ceil_div(norm.width, kQuad), kWarpLanes), kMaxNormThreads);
  launch(stream, {"norm", dim3(out.rows, out.cols / norm.width), threads, sizeof(BlockReducer)}, norm_kernel,
         norm, in, rows, out, write);
}

}  // namespace coppice::cuda
