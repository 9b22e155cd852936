#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/loss/packing.h"
#include "learner/head.h"
#include "learner/micro_batches.h"

namespace coppice::learner {

// A batch and how to compute it. All of it is borrowed.
struct Problem {
  Model model;
  Backend& backend;                                 // on the CPU
  std::span<const std::span<const int>> sequences;  // prompt and completion
  const loss::Packing& packing;                     // of the completions
  HeadOptions head;
  size_t activation_bytes;
  std::function<bool()> is_cancelled;
};

struct PassCounts {
  int64_t forward_tokens = 0;
  int64_t recomputed_tokens = 0;
  int64_t backward_tokens = 0;
};

// One walk over the tree of some targets: forward alone, or with `slopes` backward too.
class TreePass {
 public:
  TreePass(const Problem& problem, std::span<const Target> targets, std::span<loss::RowValues> values,
           SlopesOf slopes, const LoraGradients& gradients);

  void run(PassCounts& counts);

 private:
  // For each position of a path that ends in some node.
  struct Tables {
    std::vector<int> blocks;
    std::vector<int> kv_rows;
  };

  void lay_out(const MicroBatch& batch);
  void forward(const MicroBatch& batch);
  void backward(const MicroBatch& batch);
  std::vector<Reader> readers_of(const MicroBatch& batch) const;
  Tape tape_of(const MicroBatch& batch) const;
  float* cache() const { return static_cast<float*>(cache_.get()); }

  const Problem& problem_;
  SlopesOf slopes_;
  size_t tape_row_floats_;
  int tape_capacity_;  // in rows
  TokenTree tree_;
  Schedule schedule_;
  Decoder decoder_;
  Head head_;
  Backward backward_;
  Buffer cache_;
  Buffer tape_;
  OwnedRows residual_gradient_;
  std::vector<Tables> tables_;  // by node; empty except between a node's forward and backward pass
};

}  // namespace coppice::learner
