#include "kernels/cpu/adamw.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/thread_pool.h"

namespace coppice::cpu {

double adamw(const AdamWStep& settings, const AdamWArrays& arrays, int threads) {
  constexpr size_t kChunk = 1 << 15;  // Fixed, so that the norm does not depend on the threads.
  const int chunks = static_cast<int>(ceil_div(arrays.count, kChunk));
  const auto chunk_end = [&](int chunk) { return std::min(arrays.count, (chunk + 1) * kChunk); };
  const float* const gradients = arrays.gradients;

  std::vector<double> sums(chunks);
  parallel_for(chunks, threads, [&](int chunk) {
    double sum = 0;
    for (size_t i = chunk * kChunk; i < chunk_end(chunk); ++i) sum += double{gradients[i]} * gradients[i];
    sums[chunk] = sum;
  });
  const double norm = std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0));
  if (!std::isfinite(norm)) return norm;

  const double beta1 = settings.beta1;
  const double beta2 = settings.beta2;
  const double clip = std::min(1.0, settings.max_gradient_norm / (norm + 1e-6));
  const double step_size = settings.learning_rate / (1 - std::pow(beta1, settings.step));
  const double square_correction = 1 / (1 - std::pow(beta2, settings.step));
  const double decay = 1 - settings.learning_rate * settings.weight_decay;
  parallel_for(chunks, threads, [&](int chunk) {
    for (size_t i = chunk * kChunk; i < chunk_end(chunk); ++i) {
      const double gradient = clip * gradients[i];
      const double mean = beta1 * arrays.means[i] + (1 - beta1) * gradient;
      const double square = beta2 * arrays.squares[i] + (1 - beta2) * gradient * gradient;
      const double deviation = std::sqrt(square * square_correction) + settings.epsilon;
      arrays.means[i] = static_cast<float>(mean);
      arrays.squares[i] = static_cast<float>(square);
      arrays.values[i] = static_cast<float>(decay * arrays.values[i] - step_size * mean / deviation);
    }
  });
  return norm;
}

}  // namespace coppice::cpu
