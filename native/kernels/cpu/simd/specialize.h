// Turn a run-time value into a template argument of a lambda: body.template operator()<value>().
#pragma once

#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA {

// For 1 <= count <= Max.
template <int Max, class Body>
COPPICE_INLINE void with_count(int count, const Body& body) {
  if constexpr (Max > 1) {
    if (count < Max) return with_count<Max - 1>(count, body);
  }
  body.template operator()<Max>();
}

template <class Body>
COPPICE_INLINE auto with_dtype(DType dtype, const Body& body) {
  if (dtype == DType::kF32) return body.template operator()<DType::kF32>();
  if (dtype == DType::kBf16) return body.template operator()<DType::kBf16>();
  return body.template operator()<DType::kF16>();
}

}  // namespace coppice::COPPICE_ISA
