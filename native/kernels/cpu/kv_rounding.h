// Between float32 and what kv_blocks.h stores.
#pragma once

#include "kernels/cpu/kv_blocks.h"
#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA {

// Multiplies a padded head by the Hadamard matrix of int8 keys, in place. It is its own transpose, and twice
// it is rotation_dims() times the identity.
void rotate_head(const cpu::KvBlocks& cache, float* head);
// The same for 16 heads, as [dim][16].
void rotate_heads(const cpu::KvBlocks& cache, float* heads);

// Rounds `count` floats, in whole vectors, to integers of at most `limit`, and returns what a unit is worth:
// NaN unless all are finite. Each vector's 16-bit integers begin `step` floats after the last one's.
float quantize_head(const float* head, int count, float limit, float* out, size_t step);

// The panels of a block's head as float32, without interleaving: the cache's own, or else written to `room`.
// Keys stay rotated.
const float* float_keys(const cpu::KvBlocks& cache, char* head, float* room);
const float* float_values(const cpu::KvBlocks& cache, char* head, float* room);

// limit / largest, or zero for what is too small to scale, which then rounds to zeros.
COPPICE_INLINE float factor_to(float limit, float largest) {
  return largest > 0x1p-110F ? limit / largest : 0;
}

}  // namespace coppice::COPPICE_ISA
