#include "model/decoder.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace coppice {
namespace {

// Logits are by far the widest activations, so they are made a few rows at a time.
int logit_rows_for(const Backend& backend, int vocab_size, int max_rows) {
  return std::min(max_rows,
                  std::max(64, static_cast<int>(backend.logits_bytes() / sizeof(float) / vocab_size)));
}

}  // namespace

Decoder::Decoder(Backend& backend, ModelSpec spec, int max_rows)
    : backend_(backend),
      spec_(std::move(spec)),
      tokens_(allocate_indices(max_rows)),
      positions_(allocate_indices(max_rows)),
      output_rows_(allocate_indices(max_rows)),
      rotations_(allocate_rows(max_rows, spec_.layers[0].attention.head_dim)),
      residual_(allocate_rows(max_rows, spec_.hidden_size)),
      normed_(allocate_rows(max_rows, spec_.hidden_size)),
      qkv_(allocate_rows(max_rows, spec_.layers[0].attention.qkv_size())),
      attended_(allocate_rows(max_rows, spec_.layers[0].attention.query_size())),
      mlp_in_(allocate_rows(max_rows, spec_.layers[0].mlp.in_size())),
      activated_(allocate_rows(max_rows, spec_.layers[0].mlp.size)),
      low_rank_(allocate_rows(max_rows, Adapter::kMaxRank)),
      logits_(allocate_rows(logit_rows_for(backend, spec_.vocab_size, max_rows), spec_.vocab_size)),
      host_rotations_(static_cast<size_t>(max_rows) * spec_.layers[0].attention.head_dim) {
  backend.prepare({}, spec_.kv_layout());  // So that a model that cannot run fails to load.
}

void Decoder::forward(const Weights& weights, const DecoderInput& input, float* cache, Recorder* recorder) {
  const int rows = static_cast<int>(input.tokens.size());
  const Rows residual = residual_.slice(0, rows);
  adapter_runs_ = input.adapter_runs;
  recorder_ = recorder;
  backend_.prepare(input.layout, spec_.kv_layout());
  backend_.upload(std::as_bytes(input.tokens), tokens_);
  backend_.upload(std::as_bytes(input.output_rows), output_rows_);

  backend_.embed(weights.embedding, tokens_, residual, Write::kStore);
  if (spec_.rope_tables.empty()) {
    backend_.upload(std::as_bytes(input.positions), positions_);
    backend_.embed(weights.positions, positions_, residual, Write::kAdd);
  } else {
    upload_rotations(input.positions);
  }
  const int outputs = static_cast<int>(input.output_rows.size());
  const bool narrows = !input.wants_residual && outputs < rows;
  for (int layer = 0; layer < spec_.layer_count(); ++layer) {
    attend(weights.layers[layer], {cache, spec_.kv_layout(), layer}, rows);
    const bool is_narrowed = narrows && layer + 1 == spec_.layer_count();
    if (is_narrowed && outputs == 0) return;
    finish_layer(weights.layers[layer], layer,
                 is_narrowed ? keep_outputs_alone(input.output_rows) : attended_.slice(0, rows));
  }
  backend_.norm(weights.final_norm, residual_, narrows ? nullptr : output_rows_, normed_.slice(0, outputs));
}

// Moves the output rows to the front of the residual stream, and returns what they attended to.
Rows Decoder::keep_outputs_alone(std::span<const int> output_rows) {
  const int outputs = static_cast<int>(output_rows.size());
  const Rows attended = qkv_.slice(0, outputs).columns(0, spec_.layers[0].attention.query_size());
  backend_.gather(attended_, output_rows_, attended);
  backend_.gather(residual_, output_rows_, normed_.slice(0, outputs));
  std::swap(residual_, normed_);

  std::vector<AdapterRun>& runs = output_adapter_runs_;
  runs.clear();
  for (int output = 0; output < outputs; ++output) {
    for (const auto& [adapter, first, count] : adapter_runs_) {
      if (output_rows[output] < first || output_rows[output] >= first + count) continue;
      const bool continues =
          !runs.empty() && runs.back().adapter == adapter && runs.back().first + runs.back().count == output;
      if (!continues) runs.push_back({adapter, output, 0});
      ++runs.back().count;
    }
  }
  adapter_runs_ = runs;
  return attended;
}

Matrix Decoder::logits(const Weights& weights, int first, int count) {
  const int width = weights.head.rows;
  backend_.linear(normed_.slice(first, count), weights.head, nullptr,
                  {logits_.data, count, width, static_cast<size_t>(width)}, Write::kStore);
  return {logits_.data, DType::kF32, count, width};
}

void Decoder::attend(const LayerWeights& layer, const KvLayer& cache, int rows) {
  const Rows residual = residual_.slice(0, rows);
  const Rows normed = normed_.slice(0, rows);
  const Rows qkv = qkv_.slice(0, rows);
  const Rows queries = qkv.columns(0, spec_.layers[0].attention.query_size());
  const Rows keys = qkv.columns(spec_.layers[0].attention.query_size(), spec_.layers[0].attention.kv_size());
  const Rows values =
      qkv.columns(spec_.layers[0].attention.query_size() + spec_.layers[0].attention.kv_size(),
                  spec_.layers[0].attention.kv_size());
  const Rows attended = attended_.slice(0, rows);

  keep(Kept::kAttentionInput, cache.layer, residual);
  backend_.norm(layer.attention_norm, residual, nullptr, normed);
  backend_.linear(normed, layer.qkv.weight, layer.qkv.bias, qkv, Write::kStore);
  adapt(cache.layer, &LayerAdapter::qkv, normed, qkv);
  if (layer.query_norm.weight) {
    keep(Kept::kRawHeads, cache.layer, qkv.columns(0, queries.cols + keys.cols));
    backend_.norm(layer.query_norm, queries, nullptr, queries);
    backend_.norm(layer.key_norm, keys, nullptr, keys);
  }
  if (!spec_.rope_tables.empty()) backend_.rope(qkv.columns(0, queries.cols + keys.cols), rotations_);
  backend_.write_kv(cache, keys, values);
  backend_.copy_kv(cache);
  backend_.attention(cache, queries, attended);
  keep(Kept::kQueries, cache.layer, queries);
  keep(Kept::kAttended, cache.layer, attended);
}

void Decoder::finish_layer(const LayerWeights& layer, int index, const Rows& attended) {
  const int rows = attended.rows;
  const Rows residual = residual_.slice(0, rows);
  const Rows normed = normed_.slice(0, rows);
  const Rows mlp_in = mlp_in_.slice(0, rows);
  const Rows activated = activated_.slice(0, rows);

  backend_.linear(attended, layer.attention_out.weight, layer.attention_out.bias, residual, Write::kAdd);
  adapt(index, &LayerAdapter::attention_out, attended, residual);

  keep(Kept::kMlpInput, index, residual);
  backend_.norm(layer.mlp_norm, residual, nullptr, normed);
  backend_.linear(normed, layer.mlp_in.weight, layer.mlp_in.bias, mlp_in, Write::kStore);
  adapt(index, &LayerAdapter::mlp_in, normed, mlp_in);
  keep(Kept::kMlpHidden, index, mlp_in);
  backend_.activation(spec_.layers[0].mlp.activation, mlp_in, activated);
  backend_.linear(activated, layer.mlp_out.weight, layer.mlp_out.bias, residual, Write::kAdd);
  adapt(index, &LayerAdapter::mlp_out, activated, residual);
}

void Decoder::adapt(int layer, LowRank LayerAdapter::* part, const Rows& in, const Rows& out) {
  for (const auto& [adapter, first, count] : adapter_runs_) {
    const auto& [down, up] = adapter->layers[layer].*part;
    if (!down.data) continue;
    const Rows inner{low_rank_.data, count, down.rows, static_cast<size_t>(down.rows)};
    backend_.linear(in.slice(first, count), down, nullptr, inner, Write::kStore);
    backend_.linear(inner, up, nullptr, out.slice(first, count), Write::kAdd);
  }
}

void Decoder::upload_rotations(std::span<const int> positions) {
  const size_t half = spec_.rope_tables[0].size();
  float* row = host_rotations_.data();
  for (const int position : positions) {
    for (size_t i = 0; i < half; ++i) {
      // Rounded to float32 first, as trainers do: far into a context that moves the angle noticeably.
      const double angle = static_cast<float>(position) * spec_.rope_tables[0][i];
      row[i] = static_cast<float>(std::cos(angle));
      row[half + i] = static_cast<float>(std::sin(angle));
    }
    row += 2 * half;
  }
  backend_.upload(std::as_bytes(std::span(host_rotations_.data(), row)), rotations_.data);
}

Rows Decoder::allocate_rows(int rows, int cols) {
  buffers_.push_back(backend_.allocate(sizeof(float) * rows * cols));
  return {static_cast<float*>(buffers_.back().get()), rows, cols, static_cast<size_t>(cols)};
}

int* Decoder::allocate_indices(int count) {
  buffers_.push_back(backend_.allocate(sizeof(int) * count));
  return static_cast<int*>(buffers_.back().get());
}

}  // namespace coppice
