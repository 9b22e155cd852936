#include "kernels/cpu/cpu_training.h"

#include <algorithm>

#include "core/memory.h"
#include "core/thread_pool.h"
#include "kernels/cpu/adamw.h"
#include "kernels/cpu/chunk_loss.h"
#include "kernels/cpu/cpu_attention.h"
#include "kernels/cpu/panels.h"

namespace coppice::cpu {
namespace {

class CpuTraining final : public TrainingOps {
 public:
  CpuTraining(const KernelTable& kernels, int threads)
      : kernels_(kernels), threads_(threads), attention_(kernels, threads) {}

  void zero(const Rows& rows) override {
    parallel_rows(rows.rows, rows.cols, threads_,
                  [&](int row) { std::fill_n(rows.row(row), rows.cols, 0.0F); });
  }

  void scatter_add(const Rows& in, const int* rows, const Rows& out) override {
    for (int row = 0; row < in.rows; ++row) {
      const float* const source = in.row(row);
      float* const target = out.row(rows[row]);
      for (int col = 0; col < in.cols; ++col) target[col] += source[col];
    }
  }

  void transpose(const Rows& in, double scale, const Rows& out) override {
    for (int row = 0; row < out.rows; ++row) {
      for (int col = 0; col < out.cols; ++col)
        out.row(row)[col] = static_cast<float>(scale * in.row(col)[row]);
    }
  }

  void add_outer_products(const Rows& left, const Rows& right, const Rows& out) override {
    kernels_.matmul(operand_of(left, true), operand_of(right), out, Write::kAdd, threads_);
  }

  void linear_backward(const Rows& gradient, const PackedWeight& weight, const Rows& out,
                       Write write) override {
    if (weight.precision == Precision::kInt8) return int8_backward(gradient, weight, out, write);
    kernels_.matmul(operand_of(gradient), operand_of(weight), out, write, threads_);
  }

  void norm_backward(const Norm& norm, const Rows& in, const Rows& gradient, const Rows& out,
                     Write write) override {
    kernels_.norm_backward(norm, in, gradient, out, write, threads_);
  }

  void rope_backward(const Rows& gradient, const Rows& rotations) override {
    kernels_.rope(gradient, rotations, true, threads_);
  }

  void activation_backward(ActivationKind kind, const Rows& in, const Rows& gradient,
                           const Rows& out) override {
    kernels_.activation_backward(kind, in, gradient, out, threads_);
  }

  void prepare_backward(std::span<const PathSpan> spans) override { attention_.prepare(spans); }

  void attention_backward(const KvCache& cache, int layer, const AttentionParams& params,
                          const AttentionGradients& gradients) override {
    attention_.run(cache, layer, params, gradients);
  }

  void chunk_loss(const LogitsChunk& chunk, std::span<loss::RowValues> values) override {
    cpu::chunk_loss(kernels_, chunk, values, threads_);
  }

  double adamw(const AdamWStep& step, const AdamWArrays& arrays) override {
    return cpu::adamw(step, arrays, threads_);
  }

 private:
  // Through the floats that the weights stand for, a slab of rows at a time, so that they stay in the cache.
  void int8_backward(const Rows& gradient, const PackedWeight& weight, const Rows& out, Write write) {
    constexpr int kSlabFloats = 1 << 19;
    constexpr int kMinSlabRows = 256;  // Each slab reads and writes all of `out`.
    const int slabs = ceil_div(weight.rows, std::max(kMinSlabRows, kSlabFloats / weight.cols));
    const int slab_rows = round_up(ceil_div(weight.rows, slabs), kPanelRows);
    if (const size_t bytes = packed_bytes(DType::kF32, slab_rows, weight.cols); bytes > slab_bytes_) {
      slab_ = allocate_host(bytes);
      slab_bytes_ = bytes;
    }
    for (int first = 0; first < weight.rows; first += slab_rows, write = Write::kAdd) {
      const PackedWeight slab{slab_.get(), DType::kF32, std::min(slab_rows, weight.rows - first),
                              weight.cols};
      kernels_.dequantize(weight, first, slab, threads_);
      kernels_.matmul(operand_of(gradient.columns(first, slab.rows)), operand_of(slab), out, write, threads_);
    }
  }

  const KernelTable& kernels_;
  int threads_;
  Buffer slab_;
  size_t slab_bytes_ = 0;
  BackwardAttention attention_;
};

}  // namespace

std::unique_ptr<TrainingOps> make_training_ops(const KernelTable& kernels, int threads) {
  return std::make_unique<CpuTraining>(kernels, threads);
}

}  // namespace coppice::cpu
