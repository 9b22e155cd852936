#include "kernels/cpu/gaussian.h"

#include <array>
#include <cmath>
#include <numbers>

namespace coppice::cpu {
namespace {

// Box and Muller's transform of one Philox block. The radius has 64 bits, so the tails reach past 9.
std::array<double, 2> normal_pair(const RandomKey& key, uint32_t pair) {
  // The categorical sampler counts its draws from 0: under one key, the two stay independent.
  constexpr uint32_t kFirstDraw = 1U << 31;
  const PhiloxBlock block =
      philox({{static_cast<uint32_t>(key.position), static_cast<uint32_t>(key.position >> 32), key.stream,
               kFirstDraw + pair}},
             key.seed);
  const double tail = (block.words[0] + (block.words[1] + 0.5) * 0x1p-32) * 0x1p-32;
  const double radius = std::sqrt(-2 * std::log(tail));
  const double angle = block.words[2] * (2 * std::numbers::pi * 0x1p-32);
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

}  // namespace

GaussianResult sample_gaussian(const Matrix& means, const Matrix& log_stds, int row, const RandomKey& key,
                               float* actions) {
  constexpr double kLogRootTwoPi = 0.91893853320467274;
  double log_normalizer = 0;
  double squares = 0;
  std::array<double, 2> noise{};
  for (int col = 0; col < means.cols; ++col) {
    if (col % 2 == 0) noise = normal_pair(key, col / 2);
    const double mean = element_at(means.row(row), means.dtype, col);
    const double log_std = element_at(log_stds.row(log_stds.rows == 1 ? 0 : row), log_stds.dtype, col);
    const double deviation = std::exp(log_std);
    const auto action = static_cast<float>(mean + deviation * noise[col % 2]);
    const double score = (action - mean) / deviation;
    actions[col] = action;
    squares += score * score;
    log_normalizer += log_std + kLogRootTwoPi;
  }
  return {static_cast<float>(-0.5 * squares - log_normalizer),
          static_cast<float>(0.5 * means.cols + log_normalizer)};
}

}  // namespace coppice::cpu
