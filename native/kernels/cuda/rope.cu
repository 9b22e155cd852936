#include "kernels/cuda/kernels.h"
#include "kernels/cuda/quad.h"

namespace coppice::cuda {
namespace {

// A thread takes a quad from each half of one head.
__global__ void rope_kernel(Rows heads, Rows rotations) {
  const int half = rotations.cols / 2;
  const int head_count = heads.cols / rotations.cols;
  const QuadPlace own = own_quad(half);
  const int row = own.row / head_count;
  if (row >= heads.rows) return;
  float* const head = heads.row(row) + own.row % head_count * rotations.cols;
  const Quad cos = load_quad(rotations.row(row), own.first, half);
  const Quad sin = load_quad(rotations.row(row) + half, own.first, half);
  const Quad x = load_quad(head, own.first, half);
  const Quad y = load_quad(head + half, own.first, half);
  store_quad(head, own.first, half,
             quad_of([&](int i) { return x.at[i] * cos.at[i] - y.at[i] * sin.at[i]; }));
  store_quad(head + half, own.first, half,
             quad_of([&](int i) { return y.at[i] * cos.at[i] + x.at[i] * sin.at[i]; }));
}

}  // namespace

void rope(const Stream& stream, const Rows& heads, const Rows& rotations) {
  const size_t all_heads = static_cast<size_t>(heads.rows) * (heads.cols / rotations.cols);
  launch(stream, thread_for_each_quad("rope", all_heads, rotations.cols / 2), rope_kernel, heads, rotations);
}

}  // namespace coppice::cuda
