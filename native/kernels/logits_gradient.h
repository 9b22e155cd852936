// With p = softmax(z), z = logits / temperature, and q the teacher's distribution:
//   d logprob / dz    = onehot - p
//   d entropy / dz    = -p (ln p + entropy)
//   d KL(p || q) / dz = p (ln p - ln q - KL)
//   d KL(q || p) / dz = p - q
#pragma once

#include "kernels/loss/row_values.h"
#include "kernels/softmax.h"

namespace coppice {

// Which exact KL divergence a row reports.
struct Divergence {
  bool forward;  // KL(teacher || policy), else KL(policy || teacher)
  // With a contrast, as in AlignDistil, the teacher's logits y become y + a (y - contrast), where
  // a = extrapolation * sum |softmax y - softmax contrast| + min_extrapolation. The KL is divided by a.
  float extrapolation;
  float min_extrapolation;
};

// A logit's gradient is weight * (level + tilt * log_weight) + extra * (q, or p (ln p - ln q)), plus
// `onehot` at the row's token.
struct GradientFactors {
  float level;
  float tilt;
  float extra;
  float onehot;
};

// `divergence` is the KL before its division by `extrapolation`; without a teacher they are 0 and 1.
COPPICE_INLINE GradientFactors gradient_factors(const Softmax& softmax, const loss::RowGradients& gradients,
                                                bool forward, double divergence, double extrapolation) {
  const double scale = softmax.scale;
  const double pull = gradients.divergence * scale / extrapolation;
  const double from_teacher = forward ? pull : -pull * divergence;
  const double from_policy = -gradients.logprob - gradients.entropy * (softmax.entropy - softmax.log_total);
  return {static_cast<float>((from_policy * scale + from_teacher) / softmax.total),
          static_cast<float>(-gradients.entropy * scale / softmax.total),
          static_cast<float>(forward ? -pull : pull), static_cast<float>(gradients.logprob * scale)};
}

}  // namespace coppice
