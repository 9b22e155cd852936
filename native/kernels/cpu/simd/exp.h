#pragma once

#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA {

// Brings x into the range of exp_clamped. NaN stays NaN.
COPPICE_INLINE Vec clamp_exponent(Vec x) { return max(splat(-88.0F), x); }

// e^x for x in [-88, 0], within 2e-7 relative. Exactly 1 at 0, and exactly 0 at -88.
COPPICE_INLINE Vec exp_clamped(Vec x) {
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds to an integer, and leaves n + 127 in the low bits: the
  // exponent field of 2^n, which is that of zero once n reaches -127.
  const Vec rounder = splat(0x1.8p23F + 127);
  const Vec biased = fma(x, splat(1.44269502F), rounder);
  const Vec n = biased - rounder;
  const Vec r = fma(n, splat(2.12194440e-4F), fma(n, splat(-0.693359375F), x));
  // Minimax for relative error on |r| <= ln 2 / 2.
  Vec series = fma(r, splat(0.00829028338F), splat(0.0418980978F));
  series = fma(r, series, splat(0.166676372F));
  series = fma(r, series, splat(0.499991477F));
  series = fma(r, series, splat(0.999999702F));
  series = fma(r, series, splat(1));
  return series * shift_bits_left(biased, 23);
}

// e^x for x <= 0. Exactly 0 for -Inf.
COPPICE_INLINE Vec exp_nonpositive(Vec x) { return exp_clamped(clamp_exponent(x)); }

COPPICE_INLINE Vec sigmoid(Vec x) {
  const Vec decay = exp_nonpositive(zeros() - and_bits(x, 0x7fffffffU));
  return if_greater(x, zeros(), splat(1), decay) / (splat(1) + decay);
}

}  // namespace coppice::COPPICE_ISA
