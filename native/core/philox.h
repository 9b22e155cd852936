#pragma once

#include <cstdint>

#include "core/inline.h"

namespace coppice {

struct PhiloxBlock {
  uint32_t words[4];
};

// Philox4x32-10 (Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3").
COPPICE_INLINE PhiloxBlock philox(PhiloxBlock counter, uint64_t key) {
  auto key_low = static_cast<uint32_t>(key);
  auto key_high = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter.words[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter.words[2];
    counter = {
        {static_cast<uint32_t>(second >> 32) ^ counter.words[1] ^ key_low, static_cast<uint32_t>(second),
         static_cast<uint32_t>(first >> 32) ^ counter.words[3] ^ key_high, static_cast<uint32_t>(first)}};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return counter;
}

// Names one endless series of random numbers.
struct RandomKey {
  uint64_t seed;
  uint64_t position;
  uint32_t stream;
};

// Number `draw` of the series: uniform in [0, 1), 53 bits.
COPPICE_INLINE double uniform(const RandomKey& key, uint32_t draw) {
  const PhiloxBlock block = philox(
      {{static_cast<uint32_t>(key.position), static_cast<uint32_t>(key.position >> 32), key.stream, draw}},
      key.seed);
  return static_cast<double>(((uint64_t{block.words[0]} << 32) | block.words[1]) >> 11) * 0x1p-53;
}

}  // namespace coppice
