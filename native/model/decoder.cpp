#include "model/decoder.h"

#include <algorithm>
#include <utility>

namespace coppice {
namespace {

// Logits are by far the widest activations, so they are made a few rows at a time.
int count_logit_rows(const Backend& backend, int width, int max_rows) {
  const int affordable = static_cast<int>(backend.logits_bytes() / sizeof(float) / width);
  return std::min(max_rows, std::max(backend.limits().logit_rows, affordable));
}

}  // namespace

Decoder::Decoder(Backend& backend, const ModelSpec& spec, const Network& network, int max_rows)
    : backend_(backend),
      buffers_(backend, network.memory.forward, max_rows),
      tokens_(backend, max_rows),
      positions_(backend, max_rows),
      output_rows_(backend, max_rows),
      residual_(backend, max_rows, spec.hidden_size),
      normed_(backend, max_rows, spec.hidden_size),
      output_features_(backend, max_rows,
                       network.blocks[network.last_mixing_block].sublayer().feature_size()),
      max_logit_rows_(count_logit_rows(backend, network.heads.front().size(), max_rows)),
      logits_(backend.allocate(sizeof(float) * max_logit_rows_ * network.heads.front().size())),
      rotations_(network.ropes.size()) {
  backend.prepare({}, spec.kv_shape(), network.windows);  // So that a model that cannot run fails to load.
}

void Decoder::forward(const Weights& weights, const DecoderInput& input, const KvCache& cache,
                      const SavedActivations* saved) {
  const Network& network = weights.network;
  const int outputs = static_cast<int>(input.output_rows.size());
  int rows = static_cast<int>(input.tokens.size());
  ForwardPass pass{backend_, buffers_, cache, input.adapter_runs, saved};
  backend_.prepare(input.layout, cache.shape, network.windows);
  tokens_.upload(input.tokens);
  output_rows_.upload(input.output_rows);
  if (weights.spec.has_learned_positions) positions_.upload(input.positions);
  for (size_t table = 0; table < network.ropes.size(); ++table)
    network.ropes[table].set_positions(pass, input.positions, rotations_.at(table));

  network.embedding.forward(backend_, tokens_.data(), positions_.data(), residual_.first(rows));
  const bool drops_rows = !input.wants_residual && outputs < rows;
  for (const ResidualBlock& block : network.blocks) {
    Rows features = block.compute_features(pass, residual_.first(rows), normed_.first(rows));
    if (drops_rows && &block == &network.blocks[network.last_mixing_block]) {
      if (outputs == 0) return;
      features = keep_output_rows(pass, input.output_rows, features);
      rows = outputs;
    }
    block.add_output(pass, features, residual_.first(rows), normed_.first(rows));
  }
  pass.save(network.saved_output, residual_.first(rows));
  network.final_norm.forward_rows(backend_, residual_.first(rows), drops_rows ? nullptr : output_rows_.data(),
                                  normed_.first(outputs));
}

// Moves the output rows to the front of the residual stream, and returns their features.
Rows Decoder::keep_output_rows(ForwardPass& pass, std::span<const int> output_rows, const Rows& features) {
  const int outputs = static_cast<int>(output_rows.size());
  backend_.gather(features, output_rows_.data(), output_features_.first(outputs));
  backend_.gather(residual_.first(features.rows), output_rows_.data(), normed_.first(outputs));
  std::swap(residual_, normed_);

  std::vector<AdapterRun>& runs = output_adapter_runs_;
  runs.clear();
  for (int output = 0; output < outputs; ++output) {
    const auto run = std::ranges::partition_point(pass.adapter_runs, [&](const AdapterRun& each) {
      return each.first + each.count <= output_rows[output];
    });
    if (run == pass.adapter_runs.end() || output_rows[output] < run->first) continue;
    const bool continues = !runs.empty() && runs.back().adapter == run->adapter &&
                           runs.back().first + runs.back().count == output;
    if (!continues) runs.push_back({run->adapter, output, 0});
    ++runs.back().count;
  }
  pass.adapter_runs = runs;
  return output_features_.first(outputs);
}

Matrix Decoder::logits(const Weights& weights, int first, int count) {
  const Head& head = weights.network.heads.front();
  const Rows logits{static_cast<float*>(logits_.get()), count, head.size(), static_cast<size_t>(head.size())};
  head.forward(backend_, normed_.first(first + count).slice(first, count), logits);
  return {logits.data, DType::kF32, count, logits.cols};
}

BackwardDecoder::BackwardDecoder(Backend& backend, const Weights& weights, const Adapter& adapter,
                                 std::span<const LowRankGradient> gradients, int max_rows, int kv_rows)
    : backend_(backend),
      weights_(weights),
      adapter_(adapter),
      gradients_(gradients),
      buffers_(backend, weights.network.memory.backward, max_rows),
      kv_rows_(kv_rows),
      kv_gradients_(backend, weights.spec.layer_count() * kv_rows,
                    2 * weights.spec.layers.front().attention.kv_size()) {}

void BackwardDecoder::clear_kv_gradients(int first_row, int rows) {
  for (int layer = 0; layer < weights_.spec.layer_count(); ++layer)
    backend_.training().zero(kv_gradients().layer(layer).slice(first_row, rows));
}

void BackwardDecoder::backward(const SavedActivations& saved, std::span<const PathSpan> spans,
                               const KvCache& cache, int first_kv_row, const Rows& residual_gradient) {
  const BackwardPass pass{backend_, backend_.training(), buffers_,       cache,       saved,
                          adapter_, gradients_,          kv_gradients(), first_kv_row};
  pass.training.prepare_backward(spans);
  const std::vector<ResidualBlock>& blocks = weights_.network.blocks;
  // Nothing below the first block is trained.
  for (size_t index = blocks.size(); index-- > 0;) blocks[index].backward(pass, residual_gradient, index > 0);
}

}  // namespace coppice
