#include "kernels/cpu/kernels.h"

namespace coppice::COPPICE_ISA {

extern constexpr cpu::KernelTable kKernels = {
    .linear = linear,
    .linear_bf16 = linear_bf16,
    .linear_int8 = linear_int8,
    .quantize = quantize,
    .write_kv = write_kv,
    .attention = attention,
    .norm = norm,
    .rope = rope,
    .activation = activation,
    .sample = sample,
    .token_logprob = token_logprob,
    .top_tokens = top_tokens,
    .logits_row = logits_row,
    .matmul = matmul,
    .dequantize = dequantize,
    .norm_backward = norm_backward,
    .activation_backward = activation_backward,
    .attention_backward = attention_backward,
    .peak_floats = peak_floats,
    .peak_bf16 = peak_floats,
    .peak_bytes = peak_bytes,
    .sum_floats = sum_floats,
};

}  // namespace coppice::COPPICE_ISA
