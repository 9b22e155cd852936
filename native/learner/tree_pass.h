#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "kernels/loss/packing.h"
#include "learner/head_loss.h"
#include "learner/micro_batches.h"
#include "model/decoder.h"

namespace coppice::learner {

// A batch, and the model to compute it with. All of it is borrowed.
struct PassInputs {
  Backend& backend;
  const Weights& weights;
  const Adapter* adapter;                           // null for the bare model, which has no gradient
  std::span<const std::span<const int>> sequences;  // prompt and completion
  const loss::Packing& packing;                     // of the completions
  HeadOptions head;
  size_t activation_bytes;
  std::function<bool()> is_cancelled;
};

// What a backward pass starts from, and what it adds to.
struct PassGradients {
  TokenGradients tokens;
  std::span<const LowRankGradient> adapter;
};

struct PassCounts {
  int64_t forward_tokens = 0;
  int64_t recomputed_tokens = 0;
  int64_t backward_tokens = 0;
};

// One walk over the tree of some targets: forward alone, or with `gradients` backward too.
class TreePass {
 public:
  TreePass(const PassInputs& inputs, std::span<const Target> targets, std::span<loss::RowValues> values,
           const PassGradients* gradients);

  void run(PassCounts& counts);

 private:
  // Where the path that ends in some node lies.
  struct PathTables {
    std::vector<int> blocks;   // of the cache
    std::vector<int> kv_rows;  // of the gradient of keys and values, for each position
  };

  void assign_memory(const MicroBatch& batch);
  void forward(const MicroBatch& batch);
  void backward(BackwardDecoder& decoder, const MicroBatch& batch);
  std::vector<Prediction> list_predictions(const MicroBatch& batch) const;
  SavedActivations saved_activations(const MicroBatch& batch) const;
  KvCache cache() const { return {cache_.get(), inputs_.weights.spec.kv_shape()}; }

  const PassInputs& inputs_;
  const PassGradients* gradients_;
  size_t saved_row_floats_;
  int max_saved_rows_;
  TokenTree tree_;
  Schedule schedule_;
  Decoder decoder_;
  HeadLoss head_;
  Buffer cache_;
  Buffer saved_;
  DeviceRows residual_gradient_;
  std::optional<BackwardDecoder> backward_decoder_;
  std::vector<PathTables> tables_;  // by node; empty except between a node's forward and backward pass
};

}  // namespace coppice::learner
