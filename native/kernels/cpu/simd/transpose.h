#pragma once

#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA {

// Interleaving the first half of n rows with the second, log2(n) times over, transposes them.
COPPICE_INLINE void transpose_registers(Reg (&rows)[kRegLanes]) {
  COPPICE_UNROLL for (int round = 1; round < kRegLanes; round *= 2) {
    Reg mixed[kRegLanes];
    COPPICE_UNROLL for (int i = 0; i < kRegLanes / 2; ++i) {
      mixed[2 * i] = reg_interleave<0>(rows[i], rows[i + kRegLanes / 2]);
      mixed[2 * i + 1] = reg_interleave<1>(rows[i], rows[i + kRegLanes / 2]);
    }
    COPPICE_UNROLL for (int i = 0; i < kRegLanes; ++i) rows[i] = mixed[i];
  }
}

COPPICE_INLINE void transpose(Vec (&square)[kLanes]) {
  Vec turned[kLanes];
  COPPICE_UNROLL for (int down = 0; down < kRegs; ++down) {
    COPPICE_UNROLL for (int across = 0; across < kRegs; ++across) {
      Reg part[kRegLanes];
      COPPICE_UNROLL for (int i = 0; i < kRegLanes; ++i) part[i] = square[down * kRegLanes + i].regs[across];
      transpose_registers(part);
      COPPICE_UNROLL for (int i = 0; i < kRegLanes; ++i) turned[across * kRegLanes + i].regs[down] = part[i];
    }
  }
  COPPICE_UNROLL for (int i = 0; i < kLanes; ++i) square[i] = turned[i];
}

}  // namespace coppice::COPPICE_ISA
