#include "kernels/cpu/logits_loss.h"

#include <algorithm>
#include <cstring>

#include "core/memory.h"
#include "core/thread_pool.h"
#include "kernels/cpu/policy_loss.h"
#include "kernels/loss/token_term.h"

namespace coppice::cpu {
namespace {

using cpu::operand_of;

Operand operand_of(const Matrix& matrix, bool transposed) {
  return {matrix.data, matrix.dtype, matrix.rows, matrix.cols, static_cast<size_t>(matrix.cols), transposed};
}

// The logits of a few tokens at a time.
class Chunk {
 public:
  Chunk(const KernelTable& kernels, const LogitsSource& source, int max_rows, int threads)
      : kernels_(kernels), source_(source), threads_(threads) {
    if (!source.head) return;
    const size_t logit_floats = max_rows * padded_stride(source.vocab_size());
    memory_ = allocate_host(sizeof(float) * (logit_floats + max_rows * padded_stride(source.rows.cols)));
    auto* data = static_cast<float*>(memory_.get());
    logits_ = {data, 0, source.vocab_size(), padded_stride(source.vocab_size())};
    hidden_ = {data + logit_floats, 0, source.rows.cols, padded_stride(source.rows.cols)};
  }

  // `rows` are places in the batch.
  void load(std::span<const int> rows) {
    rows_ = rows;
    if (!source_.head) return;
    logits_.rows = hidden_.rows = static_cast<int>(rows.size());
    parallel_rows(hidden_.rows, hidden_.cols, threads_, [&](int i) {
      const void* source = source_.rows.row(rows[i]);
      for (int col = 0; col < hidden_.cols; ++col)
        hidden_.row(i)[col] = element_at(source, source_.rows.dtype, col);
    });
    kernels_.matmul(operand_of(hidden_, false), operand_of(*source_.head, true), logits_, Write::kStore,
                    threads_);
  }

  // Row i, followed by another to prefetch if there is one.
  Matrix logits(int i) const {
    if (source_.head) return {logits_.row(i), DType::kF32, i + 1 < logits_.rows ? 2 : 1, logits_.cols};
    const Matrix& all = source_.rows;
    return {all.row(rows_[i]), all.dtype, rows_[i] + 1 < all.rows ? 2 : 1, all.cols};
  }

  void* gradient(int i, void* row_gradient) const {
    if (source_.head) return logits_.row(i);
    return static_cast<char*>(row_gradient) + rows_[i] * size_of(source_.rows.dtype) * source_.rows.cols;
  }

  // Once the logits have been replaced by their gradient.
  void project_back(void* row_gradient, float* head_gradient) const {
    if (!source_.head) return;
    const size_t width = hidden_.cols;
    if (head_gradient) {
      const Rows out{head_gradient, logits_.cols, hidden_.cols, width};
      kernels_.matmul(operand_of(logits_, true), operand_of(hidden_, false), out, Write::kAdd, threads_);
    }
    kernels_.matmul(operand_of(logits_, false), operand_of(*source_.head, false), hidden_, Write::kStore,
                    threads_);
    for (int i = 0; i < hidden_.rows; ++i) {
      std::copy_n(hidden_.row(i), width, static_cast<float*>(row_gradient) + rows_[i] * width);
    }
  }

 private:
  const KernelTable& kernels_;
  const LogitsSource& source_;
  int threads_;
  std::span<const int> rows_;
  Buffer memory_;
  Rows logits_{};
  Rows hidden_{};
};

class Passes {
 public:
  Passes(const KernelTable& kernels, const LogitsProblem& problem, loss::Loss& loss, int threads)
      : kernels_(kernels),
        problem_(problem),
        loss_(loss),
        rows_(loss.packing().rows),
        threads_(threads),
        chunk_rows_(choose_chunk_rows()),
        policy_(kernels, problem.policy, chunk_rows_, threads),
        values_(rows_.size()) {
    if (problem.teacher) teacher_.emplace(kernels, *problem.teacher, chunk_rows_, threads);
    if (problem.contrast) contrast_.emplace(kernels, *problem.contrast, chunk_rows_, threads);
  }

  std::vector<loss::RowValues> run() && {
    pass(loss_.local());
    policy_loss(loss_, values_, threads_);
    if (!loss_.local()) pass(true);
    clear_masked_rows();
    return std::move(values_);
  }

 private:
  struct TokenOf {
    const Passes* passes;
    int token;
  };

  int choose_chunk_rows() const {
    const int tokens = std::max(1, static_cast<int>(rows_.size()));
    const int computed = problem_.head_count();
    if (computed == 0) return tokens;
    constexpr size_t kMaxRows = 1024;  // More gain nothing, and their hidden states take memory too.
    const size_t fitting = problem_.chunk_bytes / (sizeof(float) * computed * problem_.policy.vocab_size());
    return ceil_div(tokens, ceil_div(tokens, static_cast<int>(std::clamp<size_t>(fitting, 1, kMaxRows))));
  }

  void pass(bool with_gradient) {
    for (size_t first = 0; first < rows_.size(); first += chunk_rows_) {
      const auto rows = rows_.subspan(first, std::min<size_t>(chunk_rows_, rows_.size() - first));
      if (loaded_ != first) {
        policy_.load(rows);
        if (teacher_) teacher_->load(rows);
        if (contrast_) contrast_->load(rows);
        loaded_ = first;
      }
      parallel_rows(static_cast<int>(rows.size()), problem_.policy.vocab_size(), threads_,
                    [&](int i) { visit(i, static_cast<int>(first) + i, with_gradient); });
      if (with_gradient) policy_.project_back(problem_.row_gradient, problem_.head_gradient);
    }
  }

  void visit(int i, int token, bool with_gradient) {
    const TokenOf context{this, token};
    const LogitsRow row{
        .logits = policy_.logits(i),
        .token = problem_.tokens[rows_[token]],
        .temperature = problem_.temperature,
        .wants_mean = problem_.wants_mean,
        .teacher = teacher_ ? teacher_->logits(i) : Matrix{},
        .contrast = contrast_ ? contrast_->logits(i) : Matrix{},
        .divergence = problem_.divergence,
        .gradient = with_gradient ? policy_.gradient(i, problem_.row_gradient) : nullptr,
        .find_gradients = find_gradients,
        .context = &context,
        .softmax = nullptr,
    };
    if (!kernels_.logits_row(row, values_[token])) throw problem_.non_finite(rows_[token]);
  }

  static loss::RowGradients find_gradients(const void* context, const loss::RowValues& values) {
    const auto [passes, token] = *static_cast<const TokenOf*>(context);
    const loss::Loss& loss = passes->loss_;
    const loss::Place at{token, loss.packing().sequences[token]};
    return (loss.local() ? loss::local_gradients(loss.program(), at, values.logprob)
                         : loss.gradients()[token])
        .times(passes->problem_.gradient_scale);
  }

  void clear_masked_rows() const {
    const Matrix& shape = problem_.policy.rows;
    const size_t row_bytes = shape.cols * (problem_.policy.head ? sizeof(float) : size_of(shape.dtype));
    if (std::ssize(rows_) == shape.rows) return;
    parallel_rows(shape.rows, shape.cols, threads_, [&](int row) {
      if (std::ranges::binary_search(rows_, row)) return;
      std::memset(static_cast<char*>(problem_.row_gradient) + row * row_bytes, 0, row_bytes);
    });
  }

  const KernelTable& kernels_;
  const LogitsProblem& problem_;
  loss::Loss& loss_;
  std::span<const int> rows_;
  int threads_;
  int chunk_rows_;
  Chunk policy_;
  std::optional<Chunk> teacher_;
  std::optional<Chunk> contrast_;
  std::optional<size_t> loaded_;  // a lone chunk serves both passes
  std::vector<loss::RowValues> values_;
};

}  // namespace

std::vector<loss::RowValues> logits_loss(const KernelTable& kernels, const LogitsProblem& problem,
                                         loss::Loss& loss, int threads) {
  problem.check(loss.packing());
  return Passes(kernels, problem, loss, threads).run();
}

}  // namespace coppice::cpu
