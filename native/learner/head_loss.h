#pragma once

#include <optional>
#include <span>
#include <vector>

#include "model/weights.h"

namespace coppice::learner {

// A token of the loss, and the row of a micro-batch whose logits predict it. Many may share a row.
struct Prediction {
  int row;
  int offset;  // in the caller's per-token arrays, which include masked tokens
  LossToken token;
};

// For an exact KL. The matrices are host memory, with a row for each offset.
struct Teacher {
  Matrix rows;
  bool is_hidden;   // states for the model's own head, and not logits
  Matrix contrast;  // logits; null data for none
  Divergence divergence;
};

struct HeadOptions {
  std::span<const float> temperatures;  // by offset
  bool wants_mean;
  std::optional<Teacher> teacher;
  std::span<float> hidden_out;  // [offset][hidden]; empty unless the caller wants them
};

// The final norm, the head for tokens and the loss, fused: logits exist only a chunk of rows at a time.
class HeadLoss {
 public:
  // Each token's values go to `values`, by its index.
  HeadLoss(Backend& backend, const Weights& weights, const HeadOptions& options, int max_rows,
           std::span<loss::RowValues> values);

  // `predictions` are sorted by row, then by temperature. With `gradients`, it fills `residual_gradient`.
  void run(const Rows& residual, std::span<const Prediction> predictions, const TokenGradients* gradients,
           const Rows& residual_gradient);

 private:
  void group_by_logits(std::span<const Prediction> predictions);
  bool share_logits(const Prediction& a, const Prediction& b) const;
  void compute_logits(const Rows& residual, int first, int count);

  Backend& backend_;
  const NormLayer& norm_;
  const Head& head_;
  KvDType kv_dtype_;
  HeadOptions options_;
  std::span<loss::RowValues> values_;
  int chunk_rows_;
  DeviceIndices chunk_sources_;
  DeviceRows hidden_;
  DeviceRows logits_;
  DeviceRows teacher_logits_;

  std::vector<LossToken> tokens_;
  // These three have an entry for each row of logits.
  std::vector<int> source_rows_;  // of the residual stream
  std::vector<std::span<const Prediction>> predictions_;
  std::vector<LossRow> loss_rows_;
};

}  // namespace coppice::learner
