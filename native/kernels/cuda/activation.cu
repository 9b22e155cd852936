#include "kernels/cuda/exp.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/quad.h"

namespace coppice::cuda {
namespace {

// x/2 (1 + tanh(u)) = x sigmoid(2u), with u = sqrt(2/pi) (x + 0.044715 x^3).
__device__ float gelu(float x) {
  constexpr float kTwiceRoot = 1.59576912F;
  return x * sigmoid(x * fmaf(x * x, kTwiceRoot * 0.044715F, kTwiceRoot));
}

__global__ void activation_kernel(ActivationKind kind, Rows in, Rows out) {
  const QuadPlace own = own_quad(out.cols);
  if (own.row >= out.rows) return;
  const Quad x = load_quad(in.row(own.row), own.first, out.cols);
  Quad result = quad_of(
      [&](int i) { return kind == ActivationKind::kSwiglu ? x.at[i] * sigmoid(x.at[i]) : gelu(x.at[i]); });
  if (is_gated(kind)) {
    const Quad up = load_quad(in.row(own.row) + out.cols, own.first, out.cols);
    result = quad_of([&](int i) { return result.at[i] * up.at[i]; });
  }
  store_quad(out.row(own.row), own.first, out.cols, result);
}

}  // namespace

void activation(const Stream& stream, ActivationKind kind, const Rows& in, const Rows& out) {
  launch(stream, thread_for_each_quad("activation", out.rows, out.cols), activation_kernel, kind, in, out);
}

}  // namespace coppice::cuda
