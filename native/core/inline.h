#pragma once

// For a function that CUDA kernels call too.
#ifdef __CUDACC__
#define COPPICE_ANYWHERE __host__ __device__
#else
#define COPPICE_ANYWHERE
#endif

// The linker keeps one copy of an inline function, whichever instruction set it was compiled for.
// Anything that the per-instruction-set kernels call from a shared header must leave no copy behind.
#define COPPICE_INLINE COPPICE_ANYWHERE inline __attribute__((always_inline))

namespace coppice {

template <class T>
COPPICE_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
COPPICE_INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
COPPICE_INLINE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
COPPICE_INLINE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace coppice
