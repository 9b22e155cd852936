// The CPU's int8 weights. Rows of weights and of activations are both rotated by the same Hadamard matrix, 64
// columns at a time. That leaves their product as it was, and spreads an outlier so that one scale a row will
// do.
//
// A weight is a signed byte. An activation has seven bits: it is stored as 64 + value, from 1 to 127.
// A panel holds 16 rows of the weight, one in each 32-bit lane:
//   [col / 4][16][4] bytes, then an Int8Header
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/panels.h"

namespace coppice::cpu {

constexpr int kRotationCols = 64;
constexpr int kActivationZero = 64;

// Without VNNI, a chunk's products are summed in 16 bits: those of columns 0, 1, 4, 5, ... in one sum, and of
// the others in a second. So that neither overflows, a row's scale keeps the positive weights of each sum,
// and the negative ones, within this total. Every instruction set keeps to it, and so gets the same exact
// sums.
constexpr int kMaxWeightSum = INT16_MAX / 127;

struct Int8Header {
  float scales[kPanelRows];
  int32_t offsets[kPanelRows];  // minus what kActivationZero adds to a row's product
};

COPPICE_INLINE size_t int8_header_offset(int cols) {
  return size_t{kPanelRows} * round_up(cols, kRotationCols);
}
COPPICE_INLINE size_t int8_panel_bytes(int cols) { return int8_header_offset(cols) + sizeof(Int8Header); }

}  // namespace coppice::cpu
