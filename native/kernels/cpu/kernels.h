// The entry points of the instruction set that is being compiled.
#pragma once

#include "kernels/cpu/hardware_products.h"
#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA {

cpu::LinearKernel linear;
cpu::LinearKernel linear_bf16;
cpu::LinearKernel linear_int8;
cpu::QuantizeKernel quantize;
cpu::WriteKvKernel write_kv;
cpu::AttentionKernel attention;
cpu::NormKernel norm;
cpu::RopeKernel rope;
cpu::ActivationKernel activation;
cpu::SampleKernel sample;
cpu::LogprobKernel token_logprob;
cpu::TopKernel top_tokens;
cpu::LogitsRowKernel logits_row;
cpu::MatmulKernel matmul;
cpu::DequantizeKernel dequantize;
cpu::NormBackwardKernel norm_backward;
cpu::ActivationBackwardKernel activation_backward;
cpu::AttentionBackwardKernel attention_backward;
cpu::PeakKernel peak_floats;
cpu::PeakKernel peak_bytes;
cpu::SumKernel sum_floats;

}  // namespace coppice::COPPICE_ISA
