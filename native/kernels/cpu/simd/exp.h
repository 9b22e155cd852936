#pragma once

#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA {

// Brings x into the range of exp_clamped. NaN stays NaN.
COPPICE_INLINE Vec clamp_exponent(Vec x) { return max(splat(-88.0F), x); }

// One exponential is a long chain of dependent steps. Taking this many in lockstep keeps the units busy.
constexpr int kExpBatch = kRegs == 1 ? 4 : 1;

// e^x for x in [-88, 0], within 2e-7 relative. Exactly 1 at 0, and exactly 0 at -88.
template <int Count>
COPPICE_INLINE void exp_clamped(const Vec (&x)[Count], Vec (&result)[Count]) {
  const auto step = [](Vec(&values)[Count], const auto& compute) __attribute__((always_inline)) {
    COPPICE_UNROLL for (int i = 0; i < Count; ++i) values[i] = Count > 1 ? pinned(compute(i)) : compute(i);
  };
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds to an integer, and leaves n + 127 in the low bits: the
  // exponent field of 2^n, which is that of zero once n reaches -127.
  const Vec rounder = splat(0x1.8p23F + 127);
  Vec biased[Count];
  Vec n[Count];
  Vec r[Count];
  step(biased, [&](int i) { return fma(x[i], splat(1.44269502F), rounder); });
  step(n, [&](int i) { return biased[i] - rounder; });
  step(r, [&](int i) { return fma(n[i], splat(-0.693359375F), x[i]); });
  step(r, [&](int i) { return fma(n[i], splat(2.12194440e-4F), r[i]); });
  // Minimax for relative error on |r| <= ln 2 / 2.
  step(result, [&](int i) { return fma(r[i], splat(0.00829028338F), splat(0.0418980978F)); });
  step(result, [&](int i) { return fma(r[i], result[i], splat(0.166676372F)); });
  step(result, [&](int i) { return fma(r[i], result[i], splat(0.499991477F)); });
  step(result, [&](int i) { return fma(r[i], result[i], splat(0.999999702F)); });
  step(result, [&](int i) { return fma(r[i], result[i], splat(1)); });
  step(result, [&](int i) { return result[i] * shift_bits_left(biased[i], 23); });
}

// e^x for x <= 0. Exactly 0 for -Inf.
COPPICE_INLINE Vec exp_nonpositive(Vec x) {
  Vec result[1];
  exp_clamped({clamp_exponent(x)}, result);
  return result[0];
}

COPPICE_INLINE Vec sigmoid(Vec x) {
  const Vec decay = exp_nonpositive(zeros() - and_bits(x, 0x7fffffffU));
  return if_greater(x, zeros(), splat(1), decay) / (splat(1) + decay);
}

}  // namespace coppice::COPPICE_ISA
