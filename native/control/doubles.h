// A register of doubles, one for each environment. Nothing here is fused or crosses lanes, so every
// instruction set gives the same bits.
#pragma once

#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA::classic {

using Doubles = double __attribute__((vector_size(sizeof(Reg))));
using DoubleBits = uint64_t __attribute__((vector_size(sizeof(Reg))));
// What a comparison gives: all ones where it holds.
using Flags = decltype(Doubles{} < Doubles{0});

constexpr int kWidth = sizeof(Doubles) / sizeof(double);
constexpr double kPi = 3.141592653589793;
// Adding this rounds to an integer, and leaves that in the low bits.
constexpr double kRounder = 0x1.8p52;

COPPICE_INLINE Doubles all(double value) { return Doubles{} + value; }

COPPICE_INLINE Doubles clip(Doubles value, double low, double high) {
  const Doubles raised = value < low ? all(low) : value;
  return raised > high ? all(high) : raised;
}

// The same angle, from -pi to pi.
COPPICE_INLINE Doubles wrap_angle(Doubles angle) {
  const Doubles turns = (angle * (0.5 / kPi) + kRounder) - kRounder;
  return angle - turns * (2 * kPi);
}

// c[0] + c[1] x + ... + c[7] x^7, by Estrin's scheme, whose chain of dependent steps is short.
COPPICE_INLINE Doubles polynomial(Doubles x, const double (&c)[8]) {
  const Doubles square = x * x;
  const Doubles low = (c[0] + c[1] * x) + square * (c[2] + c[3] * x);
  const Doubles high = (c[4] + c[5] * x) + square * (c[6] + c[7] * x);
  return low + (square * square) * high;
}

struct SinCos {
  Doubles sin;
  Doubles cos;
};

// Within 2e-15 for angles up to a million.
COPPICE_INLINE SinCos sin_cos(Doubles angle) {
  // pi / 2 in two parts, the first so short that its multiples are exact.
  constexpr double kQuarterHigh = 0x1.921fb544p0;
  constexpr double kQuarterLow = 0x1.0b4611a626331p-34;
  // Taylor's series, in the square of the angle.
  constexpr double kSin[8] = {
      1, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880., -1. / 39916800, 1. / 6227020800, -1. / 1307674368000};
  constexpr double kCos[8] = {1,          -1. / 2,       1. / 24,        -1. / 720,
                              1. / 40320, -1. / 3628800, 1. / 479001600, -1. / 87178291200};
  const Doubles biased = angle * (2 / kPi) + kRounder;
  const Doubles quarters = biased - kRounder;
  const Doubles rest = (angle - quarters * kQuarterHigh) - quarters * kQuarterLow;
  const auto sin = __builtin_bit_cast(DoubleBits, rest * polynomial(rest * rest, kSin));
  const auto cos = __builtin_bit_cast(DoubleBits, polynomial(rest * rest, kCos));
  // Each quarter turn makes (sin, cos) into (cos, -sin).
  const auto quadrant = __builtin_bit_cast(DoubleBits, biased);
  const DoubleBits swap = (sin ^ cos) & -(quadrant & 1);
  return {__builtin_bit_cast(Doubles, sin ^ swap ^ ((quadrant & 2) << 62)),
          __builtin_bit_cast(Doubles, cos ^ swap ^ (((quadrant + 1) & 2) << 62))};
}

}  // namespace coppice::COPPICE_ISA::classic
