#include "core/thread_pool.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/exp.h"

namespace coppice::COPPICE_ISA {
namespace {

// x/2 (1 + tanh(u)) = x sigmoid(2u), with u = sqrt(2/pi) (x + 0.044715 x^3).
constexpr float kGeluLinear = 1.59576912F;
constexpr float kGeluCubic = kGeluLinear * 0.044715F;

COPPICE_INLINE Vec gelu_gate(Vec x) { return sigmoid(x * fma(x * x, splat(kGeluCubic), splat(kGeluLinear))); }

// Both activations are x * gate(x), where the gate is a sigmoid.
COPPICE_INLINE Vec gate_for(ActivationKind kind, Vec x) {
  return kind == ActivationKind::kSwiglu ? sigmoid(x) : gelu_gate(x);
}

// Of x * gate.
COPPICE_INLINE Vec derivative(ActivationKind kind, Vec x, Vec gate) {
  const Vec inner =  // the derivative of the sigmoid's argument
      kind == ActivationKind::kSwiglu ? splat(1) : fma(x * x, splat(3 * kGeluCubic), splat(kGeluLinear));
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
      const Vec value = x * gate_for(kind, x);
      store_some(target + i, count, is_gated(kind) ? value * load_some(source + width + i, count) : value);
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
      const Vec gate = gate_for(kind, x);
      const Vec out_gradient = load_some(gradient.row(row) + i, count);
      if (is_gated(kind)) {
        const Vec up = load_some(source + width + i, count);
        store_some(target + i, count, out_gradient * up * derivative(kind, x, gate));
        store_some(target + width + i, count, out_gradient * x * gate);
      } else {
        store_some(target + i, count, out_gradient * derivative(kind, x, gate));
      }
    }
  });
}

}  // namespace coppice::COPPICE_ISA
