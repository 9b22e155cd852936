// Products that need more of the processor than their instruction set does. They are compiled with its flags,
// and name the further instructions in inline assembly, so the compiler can use those nowhere else.
#pragma once

#include "kernels/cpu/kernel_table.h"

namespace coppice::avx512 {

cpu::LinearKernel linear_vnni, linear_dpbf16, linear_amx_int8, linear_amx_bf16;
cpu::PeakKernel peak_vnni, peak_dpbf16, peak_amx_int8, peak_amx_bf16;

}  // namespace coppice::avx512

namespace coppice::neon {

cpu::LinearKernel linear_sdot, linear_smmla, linear_bfmmla;
cpu::PeakKernel peak_sdot, peak_smmla, peak_bfmmla;

}  // namespace coppice::neon
