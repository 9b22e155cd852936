// What the forecasts have in common.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace coppice {

// A forecast is a few equally likely futures. They are fixed quantiles, so a schedule is reproducible.
constexpr int kScenarios = 32;

template <class T>
using PerScenario = std::array<T, kScenarios>;

template <class T>
float mean_of(const PerScenario<T>& values) {
  float sum = 0;
  for (const T value : values) sum += static_cast<float>(value);
  return sum / kScenarios;
}

// Which of kScenarios quantiles something has in a scenario. Each `key` visits them all, in its own order.
inline int quantile_in(int scenario, uint64_t key) {
  return static_cast<int>((scenario * (key >> 32 | 1) + (key >> 48)) % kScenarios);
}

inline float quantile_level(int quantile) { return (static_cast<float>(quantile) + 0.5F) / kScenarios; }

// Bins for counts from 0 on. The first 2^kBits are two wide, and each further 2^kBits twice as wide again.
template <int kBits>
struct LogBins {
  static int of(int count) {
    const unsigned shifted = static_cast<unsigned>(count) + (2U << kBits);
    const int octave = static_cast<int>(std::bit_width(shifted)) - (kBits + 2);
    return ((octave - 1) * (1 << kBits)) + static_cast<int>(shifted >> (octave + 1));
  }
  static int64_t start(int bin) {
    return (int64_t{(1 << kBits) + bin % (1 << kBits)} << ((bin >> kBits) + 1)) - (2 << kBits);
  }
};

}  // namespace coppice
