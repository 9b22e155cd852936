// HAPO's temperature for one token, which follows the entropy of its untempered distribution.
#pragma once

#include <cfloat>
#include <cmath>

#include "core/inline.h"

namespace coppice {

// Less counts as this much, which keeps logarithms finite. lib/kernels/adaptive-temperature.ts has it too.
constexpr float kMinEntropy = 1e-8F;

// Entropies in nats, with min <= pivot <= max.
struct AdaptiveTemperature {
  float pivot = 0;
  float min = 0;
  float max = 0;
  float strength = 0;  // below 1; 0 turns it off

  bool operator==(const AdaptiveTemperature&) const = default;
};

COPPICE_INLINE double log_entropy(float entropy) {
  return std::log(double{greater(entropy, float{kMinEntropy})});
}

// From -1 at `min` and below, through 0 at `pivot`, to 1 at `max` and above.
COPPICE_INLINE double scaled_entropy(const AdaptiveTemperature& adaptive, float entropy) {
  const double pivot = log_entropy(adaptive.pivot);
  const double gap = log_entropy(entropy) - pivot;
  if (gap == 0) return 0;
  // A magnitude: dividing by the signed minimum would heat confident tokens too.
  const double reach = std::fabs(log_entropy(gap > 0 ? adaptive.max : adaptive.min) - pivot);
  return gap / greater(reach, std::fabs(gap));
}

// For a base above 0. The result stays finite and above 0, which would mean greedy.
COPPICE_INLINE float adapted_temperature(const AdaptiveTemperature& adaptive, float base, float entropy) {
  const double temperature = base * (1 + adaptive.strength * scaled_entropy(adaptive, entropy));
  return static_cast<float>(lesser<double>(greater<double>(temperature, FLT_TRUE_MIN), FLT_MAX));
}

}  // namespace coppice
