#include "kernels/cuda/kernels.h"
#include "kernels/cuda/quad.h"

namespace coppice::cuda {
namespace {

__global__ void gather_kernel(Rows in, const int* rows, Rows out) {
  const QuadPlace own = own_quad(out.cols);
  if (own.row >= out.rows) return;
  store_quad(out.row(own.row), own.first, out.cols,
             load_quad(in.row(rows ? rows[own.row] : own.row), own.first, out.cols));
}

}  // namespace

void gather(const Stream& stream, const Rows& in, const int* rows, const Rows& out) {
  launch(stream, thread_for_each_quad("gather", out.rows, out.cols), gather_kernel, in, rows, out);
}

}  // namespace coppice::cuda
