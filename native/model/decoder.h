#pragma once

#include <span>
#include <vector>

#include "kernels/backend.h"
#include "model/spec.h"
#include "model/weights.h"

namespace coppice {

// Consecutive rows with the same adapter.
struct AdapterRun {
  const Adapter* adapter;
  int first;
  int count;
};

// What a backward pass needs of the forward one.
enum class Kept : uint8_t {
  kAttentionInput,  // the residual stream
  kRawHeads,        // queries and keys before their norm, in families that have one
  kQueries,
  kAttended,
  kMlpInput,   // the residual stream
  kMlpHidden,  // before the activation
};

// Is shown activations before they are overwritten.
class Recorder {
 public:
  virtual ~Recorder() = default;
  virtual void keep(Kept what, int layer, const Rows& rows) = 0;
};

// The rows of one step, in host memory.
struct DecoderInput {
  std::span<const int> tokens;
  std::span<const int> positions;
  std::span<const int> output_rows;  // those whose logits are wanted
  StepLayout layout;
  std::span<const AdapterRun> adapter_runs;
  bool wants_residual =
      false;  // of every row. Otherwise, rows without logits stop at their last keys and values.
};

// The forward pass of every model family, on any backend. All its memory is allocated up front.
class Decoder {
 public:
  Decoder(Backend& backend, ModelSpec spec, int max_rows);

  // `cache` is device memory in the spec's KV layout.
  void forward(const Weights& weights, const DecoderInput& input, float* cache, Recorder* recorder = nullptr);

  // Of output rows [first, first + count) of the last forward pass; valid until the next call.
  Matrix logits(const Weights& weights, int first, int count);
  int max_logit_rows() const { return logits_.rows; }

  // Of the last forward pass that wanted the residual, for as many rows as it had.
  const Rows& residual() const { return residual_; }
  const Rows& rotations() const { return rotations_; }

 private:
  void keep(Kept what, int layer, const Rows& rows) const {
    if (recorder_) recorder_->keep(what, layer, rows);
  }
  Rows allocate_rows(int rows, int cols);
  int* allocate_indices(int count);
  void upload_rotations(std::span<const int> positions);
  void attend(const LayerWeights& layer, const KvLayer& cache, int rows);
  Rows keep_outputs_alone(std::span<const int> output_rows);
  void finish_layer(const LayerWeights& layer, int index, const Rows& attended);
  void adapt(int layer, LowRank LayerAdapter::* part, const Rows& in, const Rows& out);

  Backend& backend_;
  ModelSpec spec_;
  std::vector<Buffer> buffers_;
  int* tokens_;
  int* positions_;
  int* output_rows_;
  Rows rotations_;
  Rows residual_;
  Rows normed_;  // after forward(), the output rows
  Rows qkv_;
  Rows attended_;
  Rows mlp_in_;
  Rows activated_;
  Rows low_rank_;
  Rows logits_;
  std::vector<float> host_rotations_;
  std::span<const AdapterRun> adapter_runs_;  // these two during forward()
  Recorder* recorder_ = nullptr;
  std::vector<AdapterRun> output_adapter_runs_;
};

}  // namespace coppice
