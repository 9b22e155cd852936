#include "core/thread_pool.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/exp.h"

namespace coppice::COPPICE_ISA {
namespace {

// x/2 (1 + tanh(u)) = x sigmoid(2u), with u = sqrt(2/pi) (x + 0.044715 x^3).
COPPICE_INLINE Vec gelu(Vec x) {
  constexpr float kTwiceRoot = 1.59576912F;
  return x * sigmoid(x * fma(x * x, splat(kTwiceRoot * 0.044715F), splat(kTwiceRoot)));
}

}  // namespace

void activation(ActivationKind kind, const Rows& in, const Rows& out, int threads) {
  const int width = out.cols;
  parallel_rows(out.rows, in.cols, threads, [&](int row) {
    const float* source = in.row(row);
    float* target = out.row(row);
    for (int i = 0; i < width; i += kLanes) {
      const int count = width - i;
      const Vec x = load_some(source + i, count);
      store_some(
          target + i, count,
          kind == ActivationKind::kGelu ? gelu(x) : x * sigmoid(x) * load_some(source + width + i, count));
    }
  });
}

}  // namespace coppice::COPPICE_ISA
