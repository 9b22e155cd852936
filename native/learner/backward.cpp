#include "learner/backward.h"

#include <algorithm>

namespace coppice::learner {

using cpu::operand_of;

void finish_gradients(const LoraGradients& gradients) {
  std::vector<float> turned;
  for (const auto& layers : gradients) {
    for (const LoraLayer& layer : layers) {
      for (const auto& [first_row, rows, rank, scale, gradient] : layer.modules) {
        turned.assign(gradient, gradient + static_cast<size_t>(rows) * rank);
        for (int row = 0; row < rows; ++row) {
          for (int i = 0; i < rank; ++i)
            gradient[row * rank + i] = static_cast<float>(scale * turned[i * rows + row]);
        }
      }
    }
  }
}

Backward::Backward(const Model& model, const LoraGradients& gradients, int max_rows, int kv_rows)
    : model_(model),
      gradients_(gradients),
      kv_rows_(kv_rows),
      kv_gradient_(model.spec.layer_count() * kv_rows, 2 * model.spec.layers[0].attention.kv_size()),
      normed_(max_rows, model.spec.hidden_size),
      normed_gradient_(max_rows, model.spec.hidden_size),
      activated_(max_rows, model.spec.layers[0].mlp.size),
      activated_gradient_(max_rows, model.spec.layers[0].mlp.size),
      attended_gradient_(max_rows, model.spec.layers[0].attention.query_size()),
      qkv_gradient_(max_rows, model.spec.layers[0].attention.qkv_size()),
      inner_(max_rows, Adapter::kMaxRank) {}

void Backward::clear_kv_gradient(int first_row, int rows) {
  for (int layer = 0; layer < model_.spec.layer_count(); ++layer) {
    const Rows gradient = kv_gradient(layer);
    std::fill(gradient.row(first_row), gradient.row(first_row + rows), 0.0F);
  }
}

void Backward::run(const Tape& tape, std::span<const cpu::PathSpan> spans, float* cache, int first_kv_row,
                   const Rows& residual_gradient) {
  const ModelSpec& spec = model_.spec;
  waves_.build(spans, spec.kv_layout(),
               spec.layers[0].attention.head_count / spec.layers[0].attention.kv_head_count);
  for (int layer = spec.layer_count() - 1; layer >= 0; --layer) {
    feed_forward(tape, layer, residual_gradient);
    attend(tape, {cache, spec.kv_layout(), layer}, first_kv_row, residual_gradient);
  }
}

void Backward::feed_forward(const Tape& tape, int layer, const Rows& residual_gradient) {
  const auto& [spec, all_weights, adapter, kernels, threads] = model_;
  const LayerWeights& weights = all_weights.layers[layer];
  const int rows = residual_gradient.rows;
  const Rows input = tape.at(Kept::kMlpInput, layer);
  const Rows hidden = tape.at(Kept::kMlpHidden, layer);
  const Rows activated = activated_.first(rows);
  const Rows activated_gradient = activated_gradient_.first(rows);
  const Rows normed = normed_.first(rows);
  const Rows normed_gradient = normed_gradient_.first(rows);

  kernels.activation(spec.layers[0].mlp.activation, hidden, activated, threads);
  linear(weights.mlp_out.weight, adapter->layers[layer].mlp_out, gradients_[layer][3], activated,
         residual_gradient, activated_gradient);
  kernels.activation_backward(spec.layers[0].mlp.activation, hidden, activated_gradient, hidden, threads);
  kernels.norm(weights.mlp_norm, input, nullptr, normed, threads);
  linear(weights.mlp_in.weight, adapter->layers[layer].mlp_in, gradients_[layer][2], normed, hidden,
         normed_gradient);
  kernels.norm_backward(weights.mlp_norm, input, normed_gradient, residual_gradient, Write::kAdd, threads);
}

void Backward::attend(const Tape& tape, const KvLayer& cache, int first_kv_row,
                      const Rows& residual_gradient) {
  const auto& [spec, all_weights, adapter, kernels, threads] = model_;
  const int layer = cache.layer;
  const LayerWeights& weights = all_weights.layers[layer];
  const int rows = residual_gradient.rows;
  const Rows input = tape.at(Kept::kAttentionInput, layer);
  const Rows attended = tape.at(Kept::kAttended, layer);
  const Rows attended_gradient = attended_gradient_.first(rows);
  const Rows qkv_gradient = qkv_gradient_.first(rows);
  const Rows query_gradient = qkv_gradient.columns(0, spec.layers[0].attention.query_size());
  const Rows key_gradient =
      qkv_gradient.columns(spec.layers[0].attention.query_size(), spec.layers[0].attention.kv_size());
  const Rows normed = normed_.first(rows);

  linear(weights.attention_out.weight, adapter->layers[layer].attention_out, gradients_[layer][1], attended,
         residual_gradient, attended_gradient);
  const cpu::AttentionGradients problem{
      cache, tape.at(Kept::kQueries, layer), attended, attended_gradient, query_gradient, kv_gradient(layer)};
  for (const cpu::TileWave& wave : waves_.waves()) kernels.attention_backward(problem, wave, threads);
  copy_rows(
      kv_gradient(layer).slice(first_kv_row, rows),
      qkv_gradient.columns(spec.layers[0].attention.query_size(), 2 * spec.layers[0].attention.kv_size()),
      threads);

  if (!spec.rope_tables.empty()) {
    kernels.rope(
        qkv_gradient.columns(0, spec.layers[0].attention.query_size() + spec.layers[0].attention.kv_size()),
        tape.inverse_rotations(), threads);
  }
  if (weights.query_norm.weight) {
    const Rows raw = tape.at(Kept::kRawHeads, layer);
    const Rows raw_keys =
        raw.columns(spec.layers[0].attention.query_size(), spec.layers[0].attention.kv_size());
    kernels.norm_backward(weights.query_norm, raw, query_gradient, query_gradient, Write::kStore, threads);
    kernels.norm_backward(weights.key_norm, raw_keys, key_gradient, key_gradient, Write::kStore, threads);
  }

  // Nothing below the first layer is trained.
  const Rows normed_gradient = layer > 0 ? normed_gradient_.first(rows) : Rows{};
  kernels.norm(weights.attention_norm, input, nullptr, normed, threads);
  linear(weights.qkv.weight, adapter->layers[layer].qkv, gradients_[layer][0], normed, qkv_gradient,
         normed_gradient);
  if (layer > 0)
    kernels.norm_backward(weights.attention_norm, input, normed_gradient, residual_gradient, Write::kAdd,
                          threads);
}

// Forward, out = in W^T + inner up^T, with inner = in down^T.
void Backward::linear(const PackedWeight& weight, const LowRank& low_rank, const LoraLayer& lora,
                      const Rows& in, const Rows& out_gradient, const Rows& in_gradient) {
  const auto multiply = [&](const cpu::Operand& left, const cpu::Operand& right, const Rows& out,
                            Write write) {
    if (out.data) model_.kernels.matmul(left, right, out, write, model_.threads);
  };
  multiply(operand_of(out_gradient), operand_of(weight), in_gradient, Write::kStore);
  if (!low_rank.down.data) return;

  const Rows inner = inner_.first(in.rows).columns(0, low_rank.down.rows);
  model_.kernels.linear(in, low_rank.down, nullptr, inner, Write::kStore, model_.threads);
  int first_rank = 0;
  for (const auto& [first_row, rows, rank, scale, up_gradient] : lora.modules) {
    multiply(operand_of(inner.columns(first_rank, rank), true),
             operand_of(out_gradient.columns(first_row, rows)),
             {up_gradient, rank, rows, static_cast<size_t>(rows)}, Write::kAdd);
    first_rank += rank;
  }

  const Rows& inner_gradient = inner;
  multiply(operand_of(out_gradient), operand_of(low_rank.up), inner_gradient, Write::kStore);
  multiply(operand_of(inner_gradient, true), operand_of(in),
           {lora.down_gradient, inner.cols, in.cols, static_cast<size_t>(in.cols)}, Write::kAdd);
  multiply(operand_of(inner_gradient), operand_of(low_rank.down), in_gradient, Write::kAdd);
}

}  // namespace coppice::learner
