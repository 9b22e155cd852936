// What native/kernels/cuda/platform.h has under #ifdef, and documents.
#pragma once

#include <cuda_runtime.h>

#include "core/dtype.h"

#define COPPICE_CUDA_UNROLL
#define COPPICE_CUDA_UNROLL_4

namespace coppice::cuda {

using emulator::shared_base;

inline void require_aligned(const void* address, size_t alignment) {
  if (reinterpret_cast<uintptr_t>(address) % alignment != 0) emulator::fail("misaligned address");
}

template <class Wide>
Wide& wide_at(const void* address) {
  require_aligned(address, alignof(Wide));
  return *static_cast<Wide*>(const_cast<void*>(address));
}

inline void copy_async(void* shared, const void* global) {
  require_aligned(shared, 16);
  require_aligned(global, 16);
  emulator::start_copy(shared, global, 16);
}

inline void wait_for_copies() { emulator::finish_copies(); }

inline float widen_f16(uint16_t bits) { return f16_to_float(bits); }

inline uint32_t narrow_to_f16(float first, float second) {
  return float_to_f16(first) | uint32_t{float_to_f16(second)} << 16;
}

inline uint32_t narrow_to_bf16(float first, float second) {
  const auto rounded = [](float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return std::isnan(value) ? 0x7fffU : (bits + 0x7fffU + (bits >> 16 & 1)) >> 16;
  };
  return rounded(first) | rounded(second) << 16;
}

void mma_bf16(const uint32_t (&a)[4], const uint32_t (&b)[2], float (&sums)[4], emulator::Site site = {});

}  // namespace coppice::cuda
