#include "kernels/cpu/cpu_backend.h"

#include <algorithm>
#include <cstring>

#include "core/machine.h"
#include "core/thread_pool.h"
#include "kernels/cpu/cpu_attention.h"
#include "kernels/cpu/cpu_training.h"
#include "kernels/cpu/int8_panels.h"
#include "kernels/cpu/logits_loss.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/policy_loss.h"

namespace coppice::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend(const KernelTable& kernels, int threads)
      : kernels_(kernels),
        threads_(threads),
        attention_(kernels, threads),
        training_(make_training_ops(kernels, threads)) {}

  // A thread samples whole rows, so each gets a few of those that are held at once.
  DeviceLimits limits() const override {
    const int sequences = std::clamp(32 * threads_, 256, 4096);
    return {.step_rows = 2 * sequences,
            .sequences = sequences,
            .logit_rows = std::max(64, 4 * threads_),
            .loading_threads = threads_};
  }

  size_t available_bytes() const override { return available_memory_bytes(); }
  size_t logits_bytes() const override { return size_t{32} << 20; }
  Buffer allocate(size_t bytes) override { return allocate_host(bytes); }

  void upload(std::span<const std::byte> source, void* target) override {
    std::ranges::copy(source, static_cast<std::byte*>(target));
  }

  void download(const void* source, std::span<std::byte> target) override {
    std::copy_n(static_cast<const std::byte*>(source), target.size(), target.begin());
  }

  size_t packed_bytes(DType dtype, int rows, int cols) const override {
    return cpu::packed_bytes(dtype, rows, cols);
  }

  void pack(const Matrix& source, int first_row, const PackedWeight& weight) override {
    cpu::pack(source, first_row, weight, threads_);
  }

  size_t quantized_bytes(int rows, int cols) const override {
    return int8_panel_bytes(cols) * padded_panels(rows);
  }

  void quantize(const Matrix& source, int first_row, const PackedWeight& weight) override {
    kernels_.quantize(source, first_row, weight, threads_);
  }

  void embed(const PackedWeight& table, const int* ids, float scale, const Rows& out, Write write) override {
    cpu::embed(table, ids, scale, out, write, threads_);
  }

  void gather(const Rows& in, const int* rows, const Rows& out) override {
    parallel_rows(out.rows, out.cols, threads_,
                  [&](int row) { std::copy_n(in.row(rows ? rows[row] : row), out.cols, out.row(row)); });
  }

  void norm(const Norm& norm, const Rows& in, const int* rows, const Rows& out, Write write) override {
    kernels_.norm(norm, in, rows, out, write, threads_);
  }

  void linear(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out,
              Write write) override {
    LinearKernel* kernel = kernels_.linear;
    if (weight.precision == Precision::kBf16) kernel = kernels_.linear_bf16;
    if (weight.precision == Precision::kInt8) kernel = kernels_.linear_int8;
    kernel(in, weight, bias, out, write, threads_);
  }

  void rope(const Rows& heads, const Rows& rotations) override {
    kernels_.rope(heads, rotations, false, threads_);
  }

  void activation(ActivationKind kind, const Rows& in, const Rows& out) override {
    kernels_.activation(kind, in, out, threads_);
  }

  size_t kv_block_bytes(const KvShape& shape) const override { return cpu::kv_block_bytes(shape); }

  void prepare(const StepLayout& step, const KvShape& /*shape*/, std::span<const int> /*windows*/) override {
    attention_.prepare(step);
  }

  void write_kv(const KvCache& cache, int layer, const Rows& keys, const Rows& values) override {
    attention_.write_kv(cache, layer, keys, values);
  }

  void copy_kv(const KvCache& cache, int layer) override { attention_.copy_kv(cache, layer); }

  void attention(const KvCache& cache, int layer, const AttentionParams& params, const Rows& queries,
                 const Rows& out) override {
    attention_.run(cache, layer, params, queries, out);
  }

  void sample(const Matrix& logits, std::span<const SampleQuery> queries,
              std::span<TokenResult> results) override {
    for_each_query(logits, queries.size(), [&](int i) { results[i] = kernels_.sample(logits, queries[i]); });
  }

  void token_logprobs(const Matrix& logits, std::span<const LogprobQuery> queries,
                      std::span<TokenResult> results) override {
    for_each_query(logits, queries.size(),
                   [&](int i) { results[i] = kernels_.token_logprob(logits, queries[i]); });
  }

  void top_tokens(const Matrix& logits, std::span<const TopQuery> queries) override {
    for_each_query(logits, queries.size(), [&](int i) { kernels_.top_tokens(logits, queries[i]); });
  }

  void policy_loss(loss::Loss& loss, std::span<const loss::RowValues> values) override {
    cpu::policy_loss(loss, values, threads_);
  }

  std::vector<loss::RowValues> logits_loss(const LogitsProblem& problem, loss::Loss& loss) override {
    return cpu::logits_loss(kernels_, problem, loss, threads_);
  }

  TrainingOps& training() override { return *training_; }

 private:
  template <class Body>
  void for_each_query(const Matrix& logits, size_t count, const Body& body) const {
    parallel_rows(static_cast<int>(count), logits.cols, threads_, body);
  }

  const KernelTable& kernels_;
  int threads_;
  ForwardAttention attention_;
  std::unique_ptr<TrainingOps> training_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(InstructionSet instruction_set, int threads) {
  return std::make_unique<CpuBackend>(*instruction_set.kernels, threads);
}

}  // namespace coppice::cpu
