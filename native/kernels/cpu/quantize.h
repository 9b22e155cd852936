#pragma once

#include "kernels/cpu/int8_panels.h"
#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA {

// Writes a row of activations as bytes, a chunk of 16 every `step` bytes, and returns its scale: NaN unless
// the row is finite. `work` has room for the row, padded to whole rotations.
float quantize_activations(const float* row, int cols, float* work, uint8_t* out, size_t step);

}  // namespace coppice::COPPICE_ISA
