#pragma once

#include "core/views.h"
#include "kernels/cpu/attention_tasks.h"
#include "kernels/cpu/attention_tiles.h"
#include "kernels/cpu/kv_blocks.h"
#include "kernels/layers.h"
#include "kernels/logits_row.h"
#include "kernels/sampling.h"

namespace coppice::cpu {

// A factor of a matrix product, in host memory: [rows, cols] as stored, and used transposed or not.
struct Operand {
  const void* data;
  DType dtype;
  int rows;
  int cols;
  size_t stride;  // in elements
  bool transposed;
  bool packed = false;  // in panels, which only a right factor that is not transposed may be
};

COPPICE_INLINE Operand operand_of(const Rows& rows, bool transposed = false) {
  return {rows.data, DType::kF32, rows.rows, rows.cols, rows.stride, transposed};
}

COPPICE_INLINE Operand operand_of(const PackedWeight& weight) {
  return {weight.data, weight.dtype, weight.rows, weight.cols, 0, false, true};
}

// The kernels that are compiled once for each instruction set. Backend documents most of them.
using LinearKernel = void(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out,
                          Write write, int threads);
using QuantizeKernel = void(const Matrix& source, int first_row, const PackedWeight& weight, int threads);
using WriteKvKernel = void(const KvBlocks& cache, const KvSlot* slots, const Rows& keys, const Rows& values,
                           int threads);
using AttentionKernel = void(const KvBlocks& cache, const AttentionParams& params, const AttentionWork& work,
                             const Rows& queries, const Rows& out, int threads);
using NormKernel = void(const Norm& norm, const Rows& in, const int* rows, const Rows& out, Write write,
                        int threads);
using RopeKernel = void(const Rows& heads, const Rows& rotations, bool is_inverse, int threads);
using ActivationKernel = void(ActivationKind kind, const Rows& in, const Rows& out, int threads);
using SampleKernel = TokenResult(const Matrix& logits, const SampleQuery& query);
using LogprobKernel = TokenResult(const Matrix& logits, const LogprobQuery& query);
using TopKernel = void(const Matrix& logits, const TopQuery& query);
// False if the row, or its teacher's, holds NaN or +Inf, or nothing but -Inf.
using LogitsRowKernel = bool(const LogitsRow& row, loss::RowValues& values);
// out = left * right
using MatmulKernel = void(const Operand& left, const Operand& right, const Rows& out, Write write,
                          int threads);

// Fills float32 panels with as many rows of an int8 weight as they have. `first_row` starts a panel.
using DequantizeKernel = void(const PackedWeight& weight, int first_row, const PackedWeight& floats,
                              int threads);

// TrainingOps documents these.
using NormBackwardKernel = void(const Norm& norm, const Rows& in, const Rows& gradient, const Rows& out,
                                Write write, int threads);
using ActivationBackwardKernel = void(ActivationKind kind, const Rows& in, const Rows& gradient,
                                      const Rows& out, int threads);
using AttentionBackwardKernel = void(const KvBlocks& cache, const AttentionParams& params,
                                     const AttentionGradients& gradients, const TileWave& wave, int threads);

// Multiplies and adds in registers alone, and returns how many operations that was.
using PeakKernel = double(int steps);
using SumKernel = float(const float* data, size_t count);  // of a multiple of 64 floats

struct KernelTable {
  LinearKernel* linear;
  LinearKernel* linear_bf16;
  LinearKernel* linear_int8;
  QuantizeKernel* quantize;
  WriteKvKernel* write_kv;
  AttentionKernel* attention;
  NormKernel* norm;
  RopeKernel* rope;
  ActivationKernel* activation;
  SampleKernel* sample;
  LogprobKernel* token_logprob;
  TopKernel* top_tokens;
  LogitsRowKernel* logits_row;
  MatmulKernel* matmul;
  DequantizeKernel* dequantize;
  NormBackwardKernel* norm_backward;
  ActivationBackwardKernel* activation_backward;
  AttentionBackwardKernel* attention_backward;
  PeakKernel* peak_floats;
  PeakKernel* peak_bf16;
  PeakKernel* peak_bytes;
  SumKernel* sum_floats;
};

}  // namespace coppice::cpu
