// For a PeakKernel: one instruction, as often as the processor can.
#pragma once

#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA {

// Independent chains, to fill every unit for the whole latency. They leave two registers for operands.
constexpr int kPeakChains = kRegLanes == 16 ? 16 : 14;

// Hides a value from the compiler, which could otherwise work the loops out or drop them.
template <class T>
COPPICE_INLINE T opaque(T value) {
  __asm__ volatile("" : "+m"(value));
  return value;
}

template <class Step>
COPPICE_INLINE void run_chains(int steps, const Step& step) {
  Reg chains[kPeakChains];
  COPPICE_UNROLL for (Reg& chain : chains) chain = opaque(reg_splat(1));
  for (int i = 0; i < steps; ++i) {
    COPPICE_UNROLL for (Reg& chain : chains) chain = step(chain);
  }
  COPPICE_UNROLL for (const Reg& chain : chains) opaque(chain);
}

}  // namespace coppice::COPPICE_ISA
