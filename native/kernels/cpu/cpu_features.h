#pragma once

namespace coppice::cpu {

// What this processor has and its operating system lets the process use.
struct Features {
  // x86-64. Each but VNNI and BF16 implies those before it, and these two imply AVX-512.
  bool avx2 = false;    // with FMA and F16C
  bool avx512 = false;  // F, DQ and BW
  bool vnni = false;
  bool avx512_bf16 = false;
  bool amx = false;  // bf16 and int8

  // AArch64
  bool dot = false;
  bool i8mm = false;  // implies `dot`
  bool arm_bf16 = false;

  // Intel's VDPBF16PS, and Apple's BFMMLA and SMMLA, do no more in a cycle than the instructions before them.
  bool slow_new_products = false;
};

// Asks Linux for the use of AMX, after which a signal stack must have room for its 8 KB of registers.
Features detect_features();

}  // namespace coppice::cpu
