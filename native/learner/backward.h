#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/cpu/attention_waves.h"
#include "kernels/cpu/kernel_table.h"
#include "learner/rows.h"
#include "learner/tape.h"

namespace coppice::learner {

// The LoRA modules of one stacked linear layer, in the order of the Adapter's ranks.
struct LoraLayer {
  struct Module {
    int first_row;  // of the layer's outputs
    int rows;
    int rank;
    double scale;
    float* up_gradient;  // [rows, rank], but transposed and without the scale until finish_gradients()
  };

  float* down_gradient = nullptr;  // [ranks, inputs]
  std::vector<Module> modules;
};

// By layer, then as in LayerAdapter.
using LoraGradients = std::vector<std::array<LoraLayer, 4>>;

void finish_gradients(const LoraGradients& gradients);

// What every part of a pass computes with.
struct Model {
  const ModelSpec& spec;
  const Weights& weights;
  const Adapter* adapter;  // null for the reference policy, which has no gradient
  const cpu::KernelTable& kernels;
  int threads;
};

// The decoder's layers in reverse. The base weights are frozen, and are read as the engine packed them.
class Backward {
 public:
  Backward(const Model& model, const LoraGradients& gradients, int max_rows, int kv_rows);

  // Before any micro-batch that continues these rows goes backward.
  void clear_kv_gradient(int first_row, int rows);

  // Adds to the gradients. Uses up the tape, and `residual_gradient`, which is that of the tape's output.
  void run(const Tape& tape, std::span<const cpu::PathSpan> spans, float* cache, int first_kv_row,
           const Rows& residual_gradient);

 private:
  void feed_forward(const Tape& tape, int layer, const Rows& residual_gradient);
  void attend(const Tape& tape, const KvLayer& cache, int first_kv_row, const Rows& residual_gradient);
  // `in_gradient` may have null data.
  void linear(const PackedWeight& weight, const LowRank& low_rank, const LoraLayer& lora, const Rows& in,
              const Rows& out_gradient, const Rows& in_gradient);
  Rows kv_gradient(int layer) const { return kv_gradient_.first(0).slice(layer * kv_rows_, kv_rows_); }

  Model model_;
  const LoraGradients& gradients_;
  int kv_rows_;
  cpu::AttentionWaves waves_;
  OwnedRows kv_gradient_;  // [layer][row][keys | values]
  OwnedRows normed_;
  OwnedRows normed_gradient_;
  OwnedRows activated_;
  OwnedRows activated_gradient_;
  OwnedRows attended_gradient_;
  OwnedRows qkv_gradient_;
  OwnedRows inner_;
};

}  // namespace coppice::learner
