#include "learner/head_loss.h"

#include <algorithm>
#include <cstring>

#include "model/kv_range.h"

namespace coppice::learner {
namespace {

int count_chunk_rows(int vocab_size, int max_rows) {
  constexpr int kLogitFloats = 12 << 20;
  constexpr int kMinRows =
      128;  // The backward pass transposes the head once a chunk, which fewer would not repay.
  return std::min(max_rows, std::max(kMinRows, kLogitFloats / vocab_size));
}

Matrix optional_row(const Matrix& matrix, int row) {
  return matrix.data ? Matrix{matrix.row(row), matrix.dtype, 1, matrix.cols} : Matrix{};
}

}  // namespace

HeadLoss::HeadLoss(Backend& backend, const Weights& weights, const HeadOptions& options, int max_rows,
                   std::span<loss::RowValues> values)
    : backend_(backend),
      norm_(weights.network.final_norm),
      head_(weights.network.head(HeadSpec::kTokens)),
      kv_dtype_(weights.spec.numerics.kv_dtype),
      options_(options),
      values_(values),
      chunk_rows_(count_chunk_rows(head_.size(), max_rows)),
      chunk_sources_(backend, chunk_rows_),
      hidden_(backend, chunk_rows_, weights.spec.hidden_size),
      logits_(backend, chunk_rows_, head_.size()),
      teacher_logits_(backend, options.teacher && options.teacher->is_hidden ? chunk_rows_ : 0,
                      head_.size()) {}

void HeadLoss::run(const Rows& residual, std::span<const Prediction> predictions,
                   const TokenGradients* gradients, const Rows& residual_gradient) {
  TrainingOps& training = backend_.training();
  const std::optional<Teacher>& teacher = options_.teacher;
  group_by_logits(predictions);
  if (gradients) training.zero(residual_gradient);

  const int total = static_cast<int>(loss_rows_.size());
  for (int first = 0, count = 0; first < total; first += count) {
    count = ceil_div(total - first, ceil_div(total - first, chunk_rows_));
    compute_logits(residual, first, count);
    try {
      training.chunk_loss(
          {.logits = logits_.first(count),
           .teacher_logits = teacher && teacher->is_hidden ? teacher_logits_.first(count) : Rows{},
           .rows = std::span(loss_rows_).subspan(first, count),
           .divergence = teacher ? teacher->divergence : Divergence{},
           .wants_mean = options_.wants_mean,
           .gradients = gradients},
          values_);
    } catch (const Error& error) {
      throw with_kv_range_hint(error, kv_dtype_);
    }
    if (!gradients) continue;
    head_.backward(training, logits_.first(count), hidden_.first(count));
    training.scatter_add(hidden_.first(count), chunk_sources_.data(), residual_gradient);
  }
  if (gradients) norm_.backward(training, residual, residual_gradient, residual_gradient);
}

void HeadLoss::group_by_logits(std::span<const Prediction> predictions) {
  tokens_.resize(predictions.size());
  std::ranges::transform(predictions, tokens_.begin(), &Prediction::token);
  source_rows_.clear();
  predictions_.clear();
  loss_rows_.clear();
  for (size_t first = 0, end = 0; first < predictions.size(); first = end) {
    const Prediction& leader = predictions[first];
    for (end = first + 1; end < predictions.size() && share_logits(leader, predictions[end]);) ++end;
    LossRow row{std::span(tokens_).subspan(first, end - first), options_.temperatures[leader.offset], {}, {}};
    if (const auto& teacher = options_.teacher) {
      if (!teacher->is_hidden) row.teacher = optional_row(teacher->rows, leader.offset);
      row.contrast = optional_row(teacher->contrast, leader.offset);
    }
    source_rows_.push_back(leader.row);
    predictions_.push_back(predictions.subspan(first, end - first));
    loss_rows_.push_back(row);
  }
}

bool HeadLoss::share_logits(const Prediction& a, const Prediction& b) const {
  if (a.row != b.row || options_.temperatures[a.offset] != options_.temperatures[b.offset]) return false;
  const auto& teacher = options_.teacher;
  if (!teacher) return true;
  // Given logits belong to one token: the teacher may have seen more than the prefix that the two share.
  if (!teacher->is_hidden || teacher->contrast.data) return false;
  const Matrix& states = teacher->rows;
  return std::memcmp(states.row(a.offset), states.row(b.offset), sizeof(float) * states.cols) == 0;
}

void HeadLoss::compute_logits(const Rows& residual, int first, int count) {
  const Rows hidden = hidden_.first(count);
  const size_t width = hidden.cols;
  if (options_.teacher && options_.teacher->is_hidden) {
    for (int i = 0; i < count; ++i) {
      const void* states = options_.teacher->rows.row(predictions_[first + i].front().offset);
      backend_.upload({static_cast<const std::byte*>(states), sizeof(float) * width}, hidden.row(i));
    }
    head_.forward(backend_, hidden, teacher_logits_.first(count));
  }
  chunk_sources_.upload(std::span(source_rows_).subspan(first, count));
  norm_.forward_rows(backend_, residual, chunk_sources_.data(), hidden);
  head_.forward(backend_, hidden, logits_.first(count));
  for (int i = 0; !options_.hidden_out.empty() && i < count; ++i) {
    for (const Prediction& prediction : predictions_[first + i]) {
      backend_.download(hidden.row(i), std::as_writable_bytes(
                                           options_.hidden_out.subspan(prediction.offset * width, width)));
    }
  }
}

}  // namespace coppice::learner
