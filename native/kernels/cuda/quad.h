// Four neighbouring elements of a row, moved with one access where their address allows. Which thread gets
// which element never depends on addresses, so neither does any result.
#pragma once

#include <type_traits>

#include "core/dtype.h"
#include "kernels/cuda/platform.h"

namespace coppice::cuda {

constexpr int kQuad = 4;

struct alignas(16) Quad {
  float at[kQuad];
};

struct alignas(8) NarrowQuad {
  uint32_t pairs[2];
};

template <DType Type>
using StoredQuad = std::conditional_t<Type == DType::kF32, Quad, NarrowQuad>;

// Calls body.operator()<Type>(). The branch is the same for a whole grid, and costs next to nothing.
template <class Body>
__device__ auto with_dtype(DType dtype, const Body& body) {
  if (dtype == DType::kF32) return body.template operator()<DType::kF32>();
  if (dtype == DType::kBf16) return body.template operator()<DType::kBf16>();
  return body.template operator()<DType::kF16>();
}

template <DType Type>
__device__ float widen(uint32_t low_bits) {
  const auto bits = static_cast<uint16_t>(low_bits);
  return Type == DType::kBf16 ? bf16_to_float(bits) : widen_f16(bits);
}

template <DType Type>
__device__ Quad widen_quad(const StoredQuad<Type>& stored) {
  if constexpr (Type == DType::kF32) {
    return stored;
  } else {
    return {{widen<Type>(stored.pairs[0]), widen<Type>(stored.pairs[0] >> 16), widen<Type>(stored.pairs[1]),
             widen<Type>(stored.pairs[1] >> 16)}};
  }
}

template <DType Type>
__device__ uint32_t narrow(float first, float second) {
  return Type == DType::kBf16 ? narrow_to_bf16(first, second) : narrow_to_f16(first, second);
}

template <DType Type>
__device__ bool is_quad_aligned(const void* row) {
  return reinterpret_cast<uintptr_t>(row) % (kQuad * size_of(Type)) == 0;
}

// In all of these, `first` is a multiple of 4.

template <DType Type>
__device__ StoredQuad<Type> load_stored_quad(const void* row, int first) {
  return wide_at<StoredQuad<Type>>(static_cast<const char*>(row) + first * size_of(Type));
}

template <DType Type>
__device__ Quad load_aligned_quad(const void* row, int first) {
  return widen_quad<Type>(load_stored_quad<Type>(row, first));
}

// Elements from `count` on read as `fill`.
template <DType Type>
__device__ Quad gather_quad(const void* row, int first, int count, float fill) {
  Quad quad;
  COPPICE_CUDA_UNROLL for (int i = 0; i < kQuad; ++i) {
    quad.at[i] = first + i < count ? element_at(row, Type, first + i) : fill;
  }
  return quad;
}

// Elements from `count` on read as 0.
__device__ inline Quad load_quad(const float* row, int first, int count) {
  const bool wide = first + kQuad <= count && is_quad_aligned<DType::kF32>(row);
  return wide ? load_aligned_quad<DType::kF32>(row, first) : gather_quad<DType::kF32>(row, first, count, 0);
}

// Elements from `count` on are left alone.
template <DType Type = DType::kF32>
__device__ void store_quad(void* row, int first, int count, const Quad& quad) {
  char* const address = static_cast<char*>(row) + first * size_of(Type);
  if (first + kQuad <= count && is_quad_aligned<Type>(row)) {
    if constexpr (Type == DType::kF32) {
      wide_at<Quad>(address) = quad;
    } else {
      wide_at<NarrowQuad>(address) = {
          {narrow<Type>(quad.at[0], quad.at[1]), narrow<Type>(quad.at[2], quad.at[3])}};
    }
    return;
  }
  COPPICE_CUDA_UNROLL for (int i = 0; i < kQuad; ++i) {
    if (first + i >= count) continue;
    if constexpr (Type == DType::kF32) {
      reinterpret_cast<float*>(address)[i] = quad.at[i];
    } else {
      reinterpret_cast<uint16_t*>(address)[i] = static_cast<uint16_t>(narrow<Type>(quad.at[i], 0));
    }
  }
}

// A quad with compute(0) ... compute(3).
template <class Compute>
__device__ Quad quad_of(const Compute& compute) {
  return {{compute(0), compute(1), compute(2), compute(3)}};
}

// For kernels in which each thread takes one quad of a [rows, cols] matrix.
struct QuadPlace {
  int row;  // may be past the last
  int first;
};

inline Launch thread_for_each_quad(const char* name, size_t rows, int cols) {
  return thread_for_each(name, rows * ceil_div(cols, kQuad));
}

__device__ inline QuadPlace own_quad(int cols) {
  const int quads = ceil_div(cols, kQuad);
  return {static_cast<int>(grid_thread() / quads), static_cast<int>(grid_thread() % quads) * kQuad};
}

}  // namespace coppice::cuda
