#pragma once

#include <cstddef>
#include <cstdint>

#include "core/inline.h"

namespace coppice {

enum class DType : uint8_t { kF32, kBf16, kF16 };

COPPICE_INLINE constexpr size_t size_of(DType dtype) { return dtype == DType::kF32 ? 4 : 2; }

COPPICE_INLINE float bf16_to_float(uint16_t bits) { return __builtin_bit_cast(float, uint32_t{bits} << 16); }

COPPICE_INLINE float f16_to_float(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffU;
  // Multiplying moves the exponent's bias from 15 to 127, and is exact for subnormals too.
  const float finite = __builtin_bit_cast(float, magnitude << 13) * 0x1p112F;
  const uint32_t widened =
      magnitude >= 0x7c00U ? (magnitude << 13) | 0x7f800000U : __builtin_bit_cast(uint32_t, finite);
  return __builtin_bit_cast(float, widened | ((bits & 0x8000U) << 16));
}

// These two round to nearest even.
COPPICE_INLINE uint16_t float_to_bf16(float value) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return bits >> 16 | 0x40U;  // NaN must not carry into infinity
  return (bits + 0x7fffU + (bits >> 16 & 1)) >> 16;
}

COPPICE_INLINE uint16_t float_to_f16(float value) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  const uint32_t sign = bits >> 16 & 0x8000U;
  const uint32_t magnitude = bits & 0x7fffffffU;
  if (magnitude >= 0x47800000U) return sign | (magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U);
  // Below 2^-14, adding 0.5 leaves the value in units of 2^-24, rounded, in the low bits.
  if (magnitude < 0x38800000U)
    return sign | (__builtin_bit_cast(uint32_t, __builtin_fabsf(value) + 0.5F) & 0x7ffU);
  return sign | (magnitude - 0x38000000U + 0xfffU + (magnitude >> 13 & 1)) >> 13;
}

COPPICE_INLINE float element_at(const void* data, DType dtype, size_t index) {
  if (dtype == DType::kF32) return static_cast<const float*>(data)[index];
  const uint16_t bits = static_cast<const uint16_t*>(data)[index];
  return dtype == DType::kBf16 ? bf16_to_float(bits) : f16_to_float(bits);
}

}  // namespace coppice
