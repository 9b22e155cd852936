// The arithmetic of cpu/simd/exp.h, which explains it, one value at a time.
#pragma once

#include <cmath>

#include "kernels/cuda/platform.h"

namespace coppice::cuda {

// Brings x into the range of exp_clamped. NaN stays NaN.
__device__ inline float clamp_exponent(float x) { return x < -88.0F ? -88.0F : x; }

// e^x for x in [-88, 0]. Exactly 1 at 0, and exactly 0 at -88.
__device__ inline float exp_clamped(float x) {
  constexpr float kRounder = 0x1.8p23F + 127;
  const float biased = fmaf(x, 1.44269502F, kRounder);
  const float n = biased - kRounder;
  const float r = fmaf(n, 2.12194440e-4F, fmaf(n, -0.693359375F, x));
  float result = fmaf(r, 0.00829028338F, 0.0418980978F);
  result = fmaf(r, result, 0.166676372F);
  result = fmaf(r, result, 0.499991477F);
  result = fmaf(r, result, 0.999999702F);
  return fmaf(r, result, 1.0F) * __uint_as_float(__float_as_uint(biased) << 23);
}

// e^x for x <= 0. Exactly 0 for -Inf.
__device__ inline float exp_nonpositive(float x) { return exp_clamped(clamp_exponent(x)); }

__device__ inline float sigmoid(float x) {
  const float decay = exp_nonpositive(-fabsf(x));
  return (x > 0 ? 1 : decay) / (1 + decay);
}

}  // namespace coppice::cuda
