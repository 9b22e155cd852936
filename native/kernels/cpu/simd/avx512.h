#pragma once

// GCC 12 warns about the intrinsics' own undefined vectors.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <cstdint>

#include "core/inline.h"

namespace coppice::avx512 {

using Reg = float __attribute__((vector_size(64)));
using RegBits = uint32_t __attribute__((vector_size(64)));
using Quad = float __attribute__((vector_size(16)));

// Register tiles, in rows by 16-lane vectors.
constexpr int kLinearRows = 8;
constexpr int linear_panels(int /*rows*/) { return 3; }
constexpr int kAttentionRows = 6;
constexpr int kAttentionVecs = 4;

COPPICE_INLINE Reg reg_splat(float value) { return _mm512_set1_ps(value); }
COPPICE_INLINE Reg reg_fma(Reg a, Reg b, Reg c) { return _mm512_fmadd_ps(a, b, c); }
COPPICE_INLINE void reg_pin(Reg& value) { __asm__ volatile("" : "+v"(value)); }
COPPICE_INLINE Reg reg_max(Reg a, Reg b) { return _mm512_max_ps(a, b); }
COPPICE_INLINE Reg reg_min(Reg a, Reg b) { return _mm512_min_ps(a, b); }

COPPICE_INLINE Reg reg_load_f16(const uint16_t* data) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(data)));
}

COPPICE_INLINE Reg reg_load_bf16(const uint16_t* data) {
  const __m512i widened = _mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(data)));
  return _mm512_castsi512_ps(_mm512_slli_epi32(widened, 16));
}

template <int Index>
COPPICE_INLINE Quad reg_quad(Reg value) {
  return _mm512_extractf32x4_ps(value, Index);
}

COPPICE_INLINE uint32_t reg_greater_bits(Reg a, Reg b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }

COPPICE_INLINE int reg_store_between(float* out, Reg value, Reg low, Reg high) {
  const __mmask16 above_low = _mm512_cmp_ps_mask(value, low, _CMP_GT_OQ);
  const __mmask16 between = _mm512_mask_cmp_ps_mask(above_low, value, high, _CMP_LE_OQ);
  _mm512_storeu_ps(out, _mm512_maskz_compress_ps(between, value));
  return __builtin_popcount(between);
}

}  // namespace coppice::avx512
