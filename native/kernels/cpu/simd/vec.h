// Sixteen floats, held in one, two or four registers. The width and the order of every reduction are the
// same on all instruction sets, so a kernel is written once and rounds alike wherever there is an FMA.
//
// Files that include this are compiled once for each instruction set, into the namespace COPPICE_ISA.
// They use no templates of the standard library: see core/inline.h.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/dtype.h"
#include "core/inline.h"

#if defined(COPPICE_ISA_AVX512)
#define COPPICE_ISA avx512
#include "kernels/cpu/simd/avx512.h"
#elif defined(COPPICE_ISA_AVX2)
#define COPPICE_ISA avx2
#include "kernels/cpu/simd/avx2.h"
#elif defined(COPPICE_ISA_NEON)
#define COPPICE_ISA neon
#include "kernels/cpu/simd/neon.h"
#else
#define COPPICE_ISA portable
#include "kernels/cpu/simd/portable.h"
#endif

// An array stays in registers only if every loop over it is unrolled. A build that is only for checks may
// define this as nothing, and compile much sooner.
#ifndef COPPICE_UNROLL
#define COPPICE_UNROLL _Pragma("GCC unroll 16")
#endif

namespace coppice::COPPICE_ISA {

constexpr int kLanes = 16;
constexpr int kRegLanes = sizeof(Reg) / sizeof(float);
constexpr int kRegs = kLanes / kRegLanes;
constexpr float kInfinity = __builtin_inff();

struct Vec {
  Reg regs[kRegs];
};

// Defines a function whose result is `expression` for each register r.
#define COPPICE_PER_REG(declaration, expression)                                  \
  COPPICE_INLINE Vec declaration {                                                \
    Vec result;                                                                   \
    COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) result.regs[r] = (expression); \
    return result;                                                                \
  }

COPPICE_INLINE RegBits bits_of(Reg value) { return __builtin_bit_cast(RegBits, value); }
COPPICE_INLINE Reg from_bits(RegBits bits) { return __builtin_bit_cast(Reg, bits); }

COPPICE_INLINE Reg reg_load(const void* data) {
  Reg value;
  std::memcpy(&value, data, sizeof value);
  return value;
}

// clang-format off
COPPICE_PER_REG(splat(float value), reg_splat(value))
COPPICE_PER_REG(load(const float* data), reg_load(data + r * kRegLanes))
COPPICE_PER_REG(load_bf16(const uint16_t* data), reg_load_bf16(data + r * kRegLanes))
COPPICE_PER_REG(load_f16(const uint16_t* data), reg_load_f16(data + r * kRegLanes))
COPPICE_PER_REG(operator+(Vec a, Vec b), a.regs[r] + b.regs[r])
COPPICE_PER_REG(operator-(Vec a, Vec b), a.regs[r] - b.regs[r])
COPPICE_PER_REG(operator*(Vec a, Vec b), a.regs[r] * b.regs[r])
COPPICE_PER_REG(operator/(Vec a, Vec b), a.regs[r] / b.regs[r])
COPPICE_PER_REG(fma(Vec a, Vec b, Vec c), reg_fma(a.regs[r], b.regs[r], c.regs[r]))
// With a NaN, these two give `b` or NaN. So a NaN in `b` survives.
COPPICE_PER_REG(max(Vec a, Vec b), reg_max(a.regs[r], b.regs[r]))
COPPICE_PER_REG(min(Vec a, Vec b), reg_min(a.regs[r], b.regs[r]))
COPPICE_PER_REG(if_greater(Vec a, Vec b, Vec then, Vec otherwise), a.regs[r] > b.regs[r] ? then.regs[r] : otherwise.regs[r])
COPPICE_PER_REG(shift_bits_left(Vec a, int count), from_bits(bits_of(a.regs[r]) << count))
COPPICE_PER_REG(and_bits(Vec a, uint32_t mask), from_bits(bits_of(a.regs[r]) & mask))
// clang-format on
#undef COPPICE_PER_REG

COPPICE_INLINE Vec zeros() { return splat(0); }

// Has the value computed here, in a register. Left to itself, GCC reorders independent chains and spills
// them.
COPPICE_INLINE Vec pinned(Vec value) {
  COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) {
    Reg reg = value.regs[r];
    reg_pin(reg);
    value.regs[r] = reg;
  }
  return value;
}

// sum = fma(a, b, sum), here and in the sum's own registers.
COPPICE_INLINE void accumulate(Vec& sum, Vec a, Vec b) {
  COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) {
    Reg reg = sum.regs[r];
    reg_accumulate(reg, a.regs[r], b.regs[r]);
    sum.regs[r] = reg;
  }
}

COPPICE_INLINE void store(float* out, Vec value) {
  COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) {
    const Reg reg = value.regs[r];
    std::memcpy(out + r * kRegLanes, &reg, sizeof reg);
  }
}

// Reads min(count, 16) floats. Tails go through the same vector arithmetic as everything else.
COPPICE_INLINE Vec load_some(const float* data, int count, float fill = 0) {
  if (count >= kLanes) [[likely]]
    return load(data);
  float lanes[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane < count ? data[lane] : fill;
  return load(lanes);
}

COPPICE_INLINE void store_some(float* out, int count, Vec value) {
  if (count >= kLanes) [[likely]]
    return store(out, value);
  float lanes[kLanes];
  store(lanes, value);
  for (int lane = 0; lane < count; ++lane) out[lane] = lanes[lane];
}

// Elements first ... first + 15, widened.
template <DType Type>
COPPICE_INLINE Vec load_as_float(const void* data, size_t first) {
  if constexpr (Type == DType::kF32) return load(static_cast<const float*>(data) + first);
  if constexpr (Type == DType::kBf16) return load_bf16(static_cast<const uint16_t*>(data) + first);
  return load_f16(static_cast<const uint16_t*>(data) + first);
}

// Writes min(count, 16) elements from `first` on, rounded to nearest even.
template <DType Type>
COPPICE_INLINE void store_as(void* data, size_t first, int count, Vec value) {
  if constexpr (Type == DType::kF32) return store_some(static_cast<float*>(data) + first, count, value);
  uint16_t tail[kLanes];
  uint16_t* const target = static_cast<uint16_t*>(data) + first;
  uint16_t* const out = count >= kLanes ? target : tail;
  COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) {
    const RegBits bits = bits_of(value.regs[r]);
    if constexpr (Type == DType::kF16) reg_store_f16(out + r * kRegLanes, value.regs[r]);
    if constexpr (Type == DType::kBf16) {
      reg_store_low_halves(out + r * kRegLanes, (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
    }
  }
  if (count < kLanes) std::memcpy(target, tail, count * sizeof(uint16_t));
}

// The lanes before `count` come from `first`, and the others from `rest`.
COPPICE_INLINE Vec join_at(int count, Vec first, Vec rest) {
  static constexpr float kIndices[kLanes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return if_greater(splat(static_cast<float>(count)), load(kIndices), first, rest);
}

COPPICE_INLINE Vec keep_first(Vec value, int count, float fill) { return join_at(count, value, splat(fill)); }
COPPICE_INLINE Vec drop_first(Vec value, int count, float fill) { return join_at(count, splat(fill), value); }

// Bit i is set where a[i] > b[i].
COPPICE_INLINE uint32_t greater_bits(Vec a, Vec b) {
  uint32_t bits = 0;
  COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) bits |= reg_greater_bits(a.regs[r], b.regs[r])
                                                         << (r * kRegLanes);
  return bits;
}

// Stores the lanes in (low, high] without gaps and returns their number. May overwrite 16 floats.
COPPICE_INLINE int store_between(float* out, Vec value, Vec low, Vec high) {
  int count = 0;
  COPPICE_UNROLL for (int r = 0; r < kRegs; ++r) {
    count += reg_store_between(out + count, value.regs[r], low.regs[r], high.regs[r]);
  }
  return count;
}

template <int Index>
COPPICE_INLINE Quad quad(Vec value) {
  return reg_quad<Index % (kRegLanes / 4)>(value.regs[Index * 4 / kRegLanes]);
}

template <class Combine>
COPPICE_INLINE float reduce(Vec value, const Combine& combine) {
  const Quad four = combine(combine(quad<0>(value), quad<2>(value)), combine(quad<1>(value), quad<3>(value)));
  const Quad two = combine(four, Quad{four[2], four[3], four[2], four[3]});
  return combine(two[0], two[1]);
}

COPPICE_INLINE float sum_lanes(Vec value) {
  return reduce(value, [](auto a, auto b) { return a + b; });
}

COPPICE_INLINE float max_lane(Vec value) {
  return reduce(value, [](auto a, auto b) { return a > b ? a : b; });
}

COPPICE_INLINE float min_lane(Vec value) {
  return reduce(value, [](auto a, auto b) { return a < b ? a : b; });
}

COPPICE_INLINE float first_lane(Vec value) { return value.regs[0][0]; }

}  // namespace coppice::COPPICE_ISA
