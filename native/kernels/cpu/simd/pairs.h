// Products of signed bytes and 16-bit integers, two to a 32-bit lane. They are exact on every instruction
// set.
#pragma once

#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA {

// reg_load_pairs: two bytes for each lane, widened, in the order that reg_add_pair_products wants.
// reg_add_pair_products: sums + first * (low half of `factors`) + second * (high half), for each pair.
// `factors` has the same word in every lane.
#if defined(COPPICE_ISA_AVX512)

COPPICE_INLINE RegBits reg_load_pairs(const char* bytes) {
  return __builtin_bit_cast(
      RegBits, _mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes))));
}

COPPICE_INLINE RegInts reg_add_pair_products(RegInts sums, RegBits pairs, RegBits factors) {
  return sums + __builtin_bit_cast(RegInts, _mm512_madd_epi16(__builtin_bit_cast(__m512i, pairs),
                                                              __builtin_bit_cast(__m512i, factors)));
}

#elif defined(COPPICE_ISA_AVX2)

COPPICE_INLINE RegBits reg_load_pairs(const char* bytes) {
  return __builtin_bit_cast(RegBits,
                            _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes))));
}

COPPICE_INLINE RegInts reg_add_pair_products(RegInts sums, RegBits pairs, RegBits factors) {
  return sums + __builtin_bit_cast(RegInts, _mm256_madd_epi16(__builtin_bit_cast(__m256i, pairs),
                                                              __builtin_bit_cast(__m256i, factors)));
}

#elif defined(COPPICE_ISA_NEON)

COPPICE_INLINE RegBits reg_load_pairs(const char* bytes) {
  const int8x8_t pairs = vld1_s8(reinterpret_cast<const int8_t*>(bytes));
  return vreinterpretq_u32_s16(vmovl_s8(vtbl1_s8(pairs, int8x8_t{0, 2, 4, 6, 1, 3, 5, 7})));
}

COPPICE_INLINE RegInts reg_add_pair_products(RegInts sums, RegBits pairs, RegBits factors) {
  const int16x8_t shorts = vreinterpretq_s16_u32(pairs);
  const int16x8_t both = vreinterpretq_s16_u32(factors);
  return vmlal_high_laneq_s16(vmlal_laneq_s16(sums, vget_low_s16(shorts), both, 0), shorts, both, 1);
}

#else

COPPICE_INLINE RegBits reg_load_pairs(const char* bytes) {
  using Bytes = int8_t __attribute__((vector_size(sizeof(Reg) / 2)));
  Bytes pairs;
  std::memcpy(&pairs, bytes, sizeof pairs);
  return __builtin_bit_cast(RegBits, __builtin_convertvector(pairs, RegShorts));
}

COPPICE_INLINE RegInts reg_add_pair_products(RegInts sums, RegBits pairs, RegBits factors) {
  const auto low = [](RegBits words) { return __builtin_bit_cast(RegInts, words << 16) >> 16; };
  const auto high = [](RegBits words) { return __builtin_bit_cast(RegInts, words) >> 16; };
  return sums + low(pairs) * low(factors) + high(pairs) * high(factors);
}

#endif

// Rounds to nearest even, into 16 integers of 16 bits. What does not fit, or is NaN, gives anything.
COPPICE_INLINE void store_shorts(void* out, Vec value) {
#ifdef COPPICE_ISA_AVX2
  const __m256i packed =
      _mm256_packs_epi32(_mm256_cvtps_epi32(value.regs[0]), _mm256_cvtps_epi32(value.regs[1]));
  _mm256_storeu_si256(static_cast<__m256i*>(out), _mm256_permute4x64_epi64(packed, 0xd8));
#else
  const Vec shifted = value + splat(0x1.8p23F);  // which leaves the integer in the low bits
  uint16_t shorts[kLanes];
  COPPICE_UNROLL for (int r = 0; r < kRegs; ++r)
      reg_store_low_halves(shorts + r * kRegLanes, bits_of(shifted.regs[r]) & 0xffffU);
  std::memcpy(out, shorts, sizeof shorts);
#endif
}

}  // namespace coppice::COPPICE_ISA
