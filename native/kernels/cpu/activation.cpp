#include "core/thread_pool.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/exp.h"

namespace coppice::COPPICE_ISA {
namespace {

// x/2 (1 + tanh(u)) = x sigmoid(2u), with u = sqrt(2/pi) (x + 0.044715 x^3).
constexpr float kGeluLinear = 1.59576912F;
constexpr float kGeluCubic = kGeluLinear * 0.044715F;

COPPICE_INLINE Vec gelu_gate(Vec x) { return sigmoid(x * fma(x * x, splat(kGeluCubic), splat(kGeluLinear))); }

// Of x * gate, where gate = sigmoid(v) and v has the slope `inner`.
COPPICE_INLINE Vec gated_slope(Vec x, Vec gate, Vec inner) {
  return fma(x * inner, gate * (splat(1) - gate), gate);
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
      store_some(target + i, count,
                 kind == ActivationKind::kGelu ? x * gelu_gate(x)
                                               : x * sigmoid(x) * load_some(source + width + i, count));
    }
  });
}

void activation_backward(ActivationKind kind, const Rows& in, const Rows& gradient, const Rows& out,
                         int threads) {
  const int width = gradient.cols;
  parallel_rows(out.rows, in.cols, threads, [&](int row) {
    const float* source = in.row(row);
    float* target = out.row(row);
    for (int i = 0; i < width; i += kLanes) {
      const int count = width - i;
      const Vec x = load_some(source + i, count);
      const Vec slope = load_some(gradient.row(row) + i, count);
      if (kind == ActivationKind::kGelu) {
        const Vec inner = fma(x * x, splat(3 * kGeluCubic), splat(kGeluLinear));
        store_some(target + i, count, slope * gated_slope(x, gelu_gate(x), inner));
      } else {
        const Vec gate = sigmoid(x);
        const Vec up = load_some(source + width + i, count);
        store_some(target + i, count, slope * up * gated_slope(x, gate, splat(1)));
        store_some(target + width + i, count, slope * x * gate);
      }
    }
  });
}

}  // namespace coppice::COPPICE_ISA
