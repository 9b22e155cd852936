#pragma once

#include "kernels/cpu/int8_panels.h"
#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA {

// A Product's `pack` for the tiles of int8_tile.h. The row's scale is NaN unless the row is finite.
void quantize_activations(const float* row, int cols, void* tile, int index, int height);

// The same as a tile of one row in the thread's scratch, for a `pack` that lays it out in another way.
const char* quantize_alone(const float* row, int cols);

}  // namespace coppice::COPPICE_ISA
