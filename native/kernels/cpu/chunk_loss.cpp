#include "kernels/cpu/chunk_loss.h"

#include "core/error.h"
#include "core/thread_pool.h"
#include "kernels/loss/token_term.h"

namespace coppice::cpu {
namespace {

// The logits_row kernel knows one token a row. It is given the first, with the summed gradients of all.
struct SharedRow {
  std::span<const LossToken> tokens;
  const TokenGradients* gradients;
  std::span<loss::RowValues> values;
  float* logits;
  Softmax softmax{};

  void record(loss::RowValues row_values) const {
    for (const LossToken& token : tokens) {
      row_values.logprob = softmax.logprob(logits[token.id]);
      values[token.index] = row_values;
    }
  }

  loss::RowGradients gradient(const LossToken& token) const {
    if (!gradients->local_program) return gradients->known[token.index];
    return loss::local_gradients(*gradients->local_program, {token.index, token.sequence},
                                 values[token.index].logprob);
  }

  static loss::RowGradients record_and_sum_gradients(const void* context, const loss::RowValues& row_values) {
    const auto& row = *static_cast<const SharedRow*>(context);
    row.record(row_values);
    loss::RowGradients total;
    for (const LossToken& token : row.tokens) {
      const loss::RowGradients own = row.gradient(token);
      total = {total.logprob + own.logprob, total.entropy + own.entropy, total.divergence + own.divergence};
    }
    return total;
  }

  // Once the logits hold their gradient: moves each token's one-hot term from the first id to its own.
  void move_one_hot_terms() const {
    const int first = tokens.front().id;
    for (const LossToken& token : tokens) {
      if (token.id == first) continue;
      const auto term = static_cast<float>(gradient(token).logprob * softmax.scale);
      logits[first] -= term;
      logits[token.id] += term;
    }
  }
};

}  // namespace

void chunk_loss(const KernelTable& kernels, const LogitsChunk& chunk, std::span<loss::RowValues> values,
                int threads) {
  const Rows& logits = chunk.logits;
  parallel_rows(logits.rows, logits.cols, threads, [&](int i) {
    const LossRow& given = chunk.rows[i];
    SharedRow shared{given.tokens, chunk.gradients, values, logits.row(i)};
    LogitsRow row{};
    row.logits = {shared.logits, DType::kF32, i + 1 < logits.rows ? 2 : 1, logits.cols};
    row.token = given.tokens.front().id;
    row.temperature = given.temperature;
    row.wants_mean = chunk.wants_mean;
    row.teacher = chunk.teacher_logits.data ? Matrix{chunk.teacher_logits.row(i), DType::kF32, 1, logits.cols}
                                            : given.teacher;
    row.contrast = given.contrast;
    row.divergence = chunk.divergence;
    row.gradient = chunk.gradients ? shared.logits : nullptr;
    row.find_gradients = SharedRow::record_and_sum_gradients;
    row.context = &shared;
    row.softmax = &shared.softmax;

    loss::RowValues row_values{};
    if (!kernels.logits_row(row, row_values))
      throw Error("NON_FINITE", "the logits hold NaN or +Infinity, or nothing but -Infinity");
    if (chunk.gradients) {
      shared.move_one_hot_terms();
    } else {
      shared.record(row_values);
    }
  });
}

}  // namespace coppice::cpu
