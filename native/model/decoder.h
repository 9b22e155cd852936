// Runs the layers of a model in order, on any backend. Device memory is allocated up front.
#pragma once

#include <span>
#include <vector>

#include "model/weights.h"

namespace coppice {

// The rows of one step, in host memory.
struct DecoderInput {
  std::span<const int> tokens;
  std::span<const int> positions;
  std::span<const int> output_rows;  // those whose logits are wanted
  StepLayout layout;
  std::span<const AdapterRun> adapter_runs;  // in the order of their rows
  // Of every row. Otherwise, rows without logits stop at their last keys and values.
  bool wants_residual = false;
};

class Decoder {
 public:
  // It runs any weights whose spec has the same layers and sizes.
  Decoder(Backend& backend, const ModelSpec& spec, int max_rows)
      : Decoder(backend, spec, Network(spec, nullptr), max_rows) {}

  // `saved` needs `input.wants_residual`.
  void forward(const Weights& weights, const DecoderInput& input, const KvCache& cache,
               const SavedActivations* saved = nullptr);

  // The first head's, for output rows [first, first + count) of the last forward pass. Valid until the next
  // call.
  Matrix logits(const Weights& weights, int first, int count);
  int max_logit_rows() const { return max_logit_rows_; }

  // Of the last forward pass, if it wanted the residual.
  Rows residual(int rows) const { return residual_.first(rows); }

 private:
  Decoder(Backend& backend, const ModelSpec& spec, const Network& network, int max_rows);

  Rows keep_output_rows(ForwardPass& pass, std::span<const int> output_rows, const Rows& features);

  Backend& backend_;
  Workspace buffers_;
  DeviceIndices tokens_;
  DeviceIndices positions_;
  DeviceIndices output_rows_;
  DeviceRows residual_;
  DeviceRows normed_;  // after forward(), the output rows
  DeviceRows output_features_;
  int max_logit_rows_;
  Buffer logits_;
  std::vector<RotationCache> rotations_;  // by table
  std::vector<AdapterRun> output_adapter_runs_;
};

// The same layers in reverse, for micro-batches that follow one path of a token tree at a time.
class BackwardDecoder {
 public:
  // Borrows its arguments. `gradients` are by slot. `kv_rows` is the most rows that a path holds at once.
  BackwardDecoder(Backend& backend, const Weights& weights, const Adapter& adapter,
                  std::span<const LowRankGradient> gradients, int max_rows, int kv_rows);

  // Before any micro-batch that continues these rows goes backward.
  void clear_kv_gradients(int first_row, int rows);

  // Adds to the gradients. Overwrites `saved`, and `residual_gradient`, which is that of the last block's
  // output.
  void backward(const SavedActivations& saved, std::span<const PathSpan> spans, const KvCache& cache,
                int first_kv_row, const Rows& residual_gradient);

 private:
  KvGradients kv_gradients() const { return {kv_gradients_.first(0), kv_rows_}; }

  Backend& backend_;
  const Weights& weights_;
  const Adapter& adapter_;
  std::span<const LowRankGradient> gradients_;
  Workspace buffers_;
  int kv_rows_;
  DeviceRows kv_gradients_;
};

}  // namespace coppice
