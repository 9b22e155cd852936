#pragma once

#include <immintrin.h>

#include <cstdint>

#include "core/inline.h"

namespace coppice::avx2 {

using Reg = float __attribute__((vector_size(32)));
using RegBits = uint32_t __attribute__((vector_size(32)));
using Quad = float __attribute__((vector_size(16)));

// Register tiles, in rows by 16-lane vectors.
constexpr int kLinearRows = 6;
constexpr int linear_panels(int rows) { return rows <= 2 ? 4 / rows : 1; }
constexpr int kAttentionRows = 6;
constexpr int kAttentionVecs = 1;

COPPICE_INLINE Reg reg_splat(float value) { return _mm256_set1_ps(value); }
COPPICE_INLINE Reg reg_fma(Reg a, Reg b, Reg c) { return _mm256_fmadd_ps(a, b, c); }
COPPICE_INLINE void reg_pin(Reg& value) { __asm__ volatile("" : "+x"(value)); }
COPPICE_INLINE Reg reg_max(Reg a, Reg b) { return _mm256_max_ps(a, b); }
COPPICE_INLINE Reg reg_min(Reg a, Reg b) { return _mm256_min_ps(a, b); }

COPPICE_INLINE Reg reg_load_f16(const uint16_t* data) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(data)));
}

COPPICE_INLINE Reg reg_load_bf16(const uint16_t* data) {
  const __m256i widened = _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(data)));
  return _mm256_castsi256_ps(_mm256_slli_epi32(widened, 16));
}

template <int Index>
COPPICE_INLINE Quad reg_quad(Reg value) {
  return _mm256_extractf128_ps(value, Index);
}

COPPICE_INLINE uint32_t reg_greater_bits(Reg a, Reg b) {
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ));
}

// For each mask of eight bits, the permutation that moves its lanes to the front.
struct CompressTable {
  alignas(32) int32_t lanes[256][8] = {};

  constexpr CompressTable() {
    for (int mask = 0; mask < 256; ++mask) {
      for (int lane = 0, count = 0; lane < 8; ++lane) {
        if (mask >> lane & 1) lanes[mask][count++] = lane;
      }
    }
  }
};
inline constexpr CompressTable kCompressTable;

COPPICE_INLINE int reg_store_between(float* out, Reg value, Reg low, Reg high) {
  const int between = _mm256_movemask_ps(
      _mm256_and_ps(_mm256_cmp_ps(value, low, _CMP_GT_OQ), _mm256_cmp_ps(value, high, _CMP_LE_OQ)));
  const __m256i lanes = _mm256_load_si256(reinterpret_cast<const __m256i*>(kCompressTable.lanes[between]));
  _mm256_storeu_ps(out, _mm256_permutevar8x32_ps(value, lanes));
  return __builtin_popcount(between);
}

}  // namespace coppice::avx2
