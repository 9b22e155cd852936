#include "learner/adamw.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/thread_pool.h"

namespace coppice::learner {

double AdamW::update(std::span<const float> gradients, std::span<float> parameters, std::span<float> means,
                     std::span<float> squares, int threads) const {
  constexpr size_t kStretch = 1 << 15;  // Fixed, so that the norm does not depend on the threads.
  const int stretches = static_cast<int>(ceil_div(gradients.size(), kStretch));
  const auto end_of = [&](int stretch) { return std::min(gradients.size(), (stretch + 1) * kStretch); };

  std::vector<double> sums(stretches);
  parallel_for(stretches, threads, [&](int stretch) {
    double sum = 0;
    for (size_t i = stretch * kStretch; i < end_of(stretch); ++i) sum += double{gradients[i]} * gradients[i];
    sums[stretch] = sum;
  });
  const double norm = std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0));
  if (!std::isfinite(norm)) return norm;

  const double clip = std::min(1.0, max_gradient_norm / (norm + 1e-6));
  const double step_size = learning_rate / (1 - std::pow(beta1, step));
  const double square_correction = 1 / (1 - std::pow(beta2, step));
  const double decay = 1 - learning_rate * weight_decay;
  parallel_for(stretches, threads, [&](int stretch) {
    for (size_t i = stretch * kStretch; i < end_of(stretch); ++i) {
      const double gradient = clip * gradients[i];
      const double mean = beta1 * means[i] + (1 - beta1) * gradient;
      const double square = beta2 * squares[i] + (1 - beta2) * gradient * gradient;
      means[i] = static_cast<float>(mean);
      squares[i] = static_cast<float>(square);
      parameters[i] = static_cast<float>(
          decay * parameters[i] - step_size * mean / (std::sqrt(square * square_correction) + epsilon));
    }
  });
  return norm;
}

}  // namespace coppice::learner
