#include "model/checkpoint.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <functional>
#include <numeric>

namespace coppice {
namespace {

constexpr const char* kHeadTensor = "lm_head.weight";
constexpr const char* kLabelsTensor = "score.weight";
constexpr int64_t kMaxSide = INT_MAX / 4;  // so that three stacked parts fit an int

using Sizes = std::vector<int64_t>;

struct PartShape {
  const char* name;
  Sizes outputs;  // of each stacked part
  int64_t inputs;
};

PartShape part_shape(Part part, const LayerSpec& layer, int64_t hidden) {
  const int64_t head_dim = layer.attention.head_dim;
  const int64_t queries = layer.attention.head_count * head_dim;
  const int64_t keys = layer.attention.kv_head_count * head_dim;
  const int64_t mlp = layer.mlp.size;
  const PartShape shapes[] = {
      // In the order of Part.
      {"attentionNorm", {hidden}, 0},
      {"qkv", {queries, keys, keys}, hidden},
      {"queryNorm", {head_dim}, 0},
      {"keyNorm", {head_dim}, 0},
      {"attentionOut", {hidden}, queries},
      {"attentionOutNorm", {hidden}, 0},
      {"mlpNorm", {hidden}, 0},
      {"mlpIn", Sizes(is_gated(layer.mlp.activation) ? 2 : 1, mlp), hidden},
      {"mlpOut", {hidden}, mlp},
      {"mlpOutNorm", {hidden}, 0},
  };
  return shapes[static_cast<int>(part)];
}

std::string show_shape(const Sizes& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

// Reads up to the first difference.
bool are_copies(const StoredTensor& a, const StoredTensor& b) {
  constexpr uint64_t kChunkBytes = uint64_t{1} << 22;
  if (a.dtype != b.dtype || a.byte_length != b.byte_length) return false;
  std::vector<std::byte> left;
  std::vector<std::byte> right;
  for (uint64_t done = 0; done < a.byte_length; done += kChunkBytes) {
    left.resize(std::min(kChunkBytes, a.byte_length - done));
    right.resize(left.size());
    a.read(done, left);
    b.read(done, right);
    if (std::memcmp(left.data(), right.data(), left.size()) != 0) return false;
  }
  return true;
}

// Whether a checkpoint may hold the tensor although the decoder has no use for it. PPO trainers save a value
// head beside the policy.
bool is_spare(const std::string& name, const TensorLayout& layout) {
  return name.starts_with("v_head.") ||
         std::ranges::any_of(layout.buffers, [&](const std::string& end) { return name.ends_with(end); });
}

// Gives the source of the tensor with this name, shape and orientation.
using TakeTensor = std::function<TensorSource(const std::string& name, const Sizes& shape, bool transposed)>;

// Walks all that the decoder reads. `embedding` is a whole name, and the layers' names get `prefix`.
WeightSources gather_sources(const ModelConfig& config, const ModelSpec& spec, const std::string& prefix,
                             const std::string& embedding, const TakeTensor& take) {
  const TensorLayout& layout = config.layout;
  const int64_t hidden = spec.hidden_size;
  WeightSources sources;
  const auto add_module = [&](const LayerModule& module) {
    const std::string name = prefix + module.name;
    const bool is_matrix = module.cols > 0;
    sources[module.parameter + ".weight"].push_back(
        take(name + ".weight", is_matrix ? Sizes{module.rows, module.cols} : Sizes{module.rows},
             is_matrix && layout.is_transposed));
    if (module.has_bias)
      sources[module.parameter + ".bias"].push_back(take(name + ".bias", {module.rows}, false));
  };

  sources["embedding"] = {take(embedding, {spec.vocab_size, hidden}, false)};
  for (const HeadSpec& head : spec.heads) {
    const char* name = head.name == HeadSpec::kLabels ? kLabelsTensor : kHeadTensor;
    if (!head.is_tied) sources[head.name] = {take(name, {head.size, hidden}, false)};
  }
  if (spec.has_learned_positions)
    sources["positions"] = {
        take(prefix + layout.positions + ".weight", {spec.context_length, hidden}, false)};
  for (int layer = 0; layer < spec.layer_count(); ++layer)
    std::ranges::for_each(layer_modules(config, layer), add_module);
  add_module({layout.final_norm, "finalNorm", 0, hidden, 0, hidden, layout.has_final_bias});
  return sources;
}

}  // namespace

TensorSource StoredTensor::to_source(const Sizes& expected, bool is_transposed) const {
  const auto mismatch = [&](const std::string& wanted, const std::string& got) {
    return invalid_model(where, "tensor " + name + ": expected " + wanted + ", got " + got);
  };
  if (dtype != "F32" && dtype != "BF16" && dtype != "F16") throw mismatch("dtype F32 or BF16 or F16", dtype);
  const DType half = dtype == "BF16" ? DType::kBf16 : DType::kF16;
  const DType type = dtype == "F32" ? DType::kF32 : half;
  const Sizes stored = is_transposed ? Sizes(expected.rbegin(), expected.rend()) : expected;
  if (shape && *shape != stored) throw mismatch("shape " + show_shape(stored), show_shape(*shape));
  const int64_t rows = expected.size() == 2 ? expected.front() : 1;
  const int64_t cols = expected.back();
  if (std::max(rows, cols) > kMaxSide)
    throw mismatch("sides of at most " + std::to_string(kMaxSide), show_shape(stored));
  const uint64_t bytes = rows * cols * size_of(type);
  if (byte_length != bytes) throw mismatch(std::to_string(bytes) + " bytes", std::to_string(byte_length));
  return {name, type, static_cast<int>(rows), static_cast<int>(cols), is_transposed, read};
}

std::map<std::string, const StoredTensor*> StoredTensors::by_name() const {
  std::map<std::string, const StoredTensor*> found;
  for (const StoredTensor& tensor : tensors) {
    if (!found.emplace(tensor.name, &tensor).second)
      throw invalid_model(where, "tensor " + tensor.name + " comes twice");
  }
  return found;
}

std::vector<LayerModule> layer_modules(const ModelConfig& config, int layer) {
  const std::string index = "." + std::to_string(layer) + ".";
  std::vector<LayerModule> modules;
  for (const auto& [part, names, has_bias] : config.layout.layer) {
    const PartShape shape = part_shape(part, config.spec.layers[layer], config.spec.hidden_size);
    const int64_t stack_rows = std::reduce(shape.outputs.begin(), shape.outputs.end());
    int64_t first_row = 0;
    for (size_t i = 0; i < names.size(); ++i) {
      // One name for several parts means that the checkpoint has them stacked already.
      const int64_t rows = names.size() == 1 ? stack_rows : shape.outputs.at(i);
      modules.push_back({config.layout.layers + index + names[i], "layers" + index + shape.name, first_row,
                         rows, shape.inputs, stack_rows, has_bias});
      first_row += rows;
    }
  }
  return modules;
}

MatchedWeights match_weights(const ModelConfig& config, const StoredTensors& stored) {
  const TensorLayout& layout = config.layout;
  auto unused = stored.by_name();
  const bool has_prefix = std::ranges::any_of(
      stored.tensors, [&](const StoredTensor& tensor) { return tensor.name.starts_with(layout.prefix); });
  const std::string prefix = has_prefix ? layout.prefix : "";

  // As in transformers, a tied checkpoint may hold either tensor, and is untied if it holds two that differ.
  std::string embedding = prefix + layout.embedding + ".weight";
  const bool has_head = unused.contains(kHeadTensor);
  if (config.is_tied && has_head && !unused.contains(embedding)) embedding = kHeadTensor;
  const bool has_both = has_head && embedding != kHeadTensor;
  MatchedWeights matched{config.spec, {}};
  HeadSpec& head = matched.spec.heads.front();
  if (head.is_tied && has_both) head.is_tied = are_copies(*unused.at(embedding), *unused.at(kHeadTensor));

  const auto take = [&](const std::string& name, const Sizes& shape, bool is_transposed) {
    const auto found = unused.extract(name);
    if (found) return found.mapped()->to_source(shape, is_transposed);
    const char* reason = name == kHeadTensor ? ", and tie_word_embeddings is false" : "";
    throw invalid_model(stored.where, "tensor " + name + " is missing" + reason);
  };
  matched.sources = gather_sources(config, matched.spec, prefix, embedding, take);
  for (const auto& [name, tensor] : unused) {
    if (name == kHeadTensor || is_spare(name, layout)) continue;
    throw invalid_model(stored.where,
                        "tensor " + name + " has no place in the model that config.json describes");
  }
  return matched;
}

MatchedWeights match_some_weights(const ModelConfig& config, const StoredTensors& stored,
                                  const ModelSpec& current) {
  const TensorLayout& layout = config.layout;
  const std::string embedding = layout.embedding + ".weight";
  std::map<std::string, const StoredTensor*> unused;  // by their names without the prefix
  for (const auto& [name, tensor] : stored.by_name()) {
    if (is_spare(name, layout)) continue;
    const std::string bare = name.starts_with(layout.prefix) ? name.substr(layout.prefix.size()) : name;
    const bool is_tied_head = name == kHeadTensor && current.heads.front().is_tied;
    const auto [place, is_first] = unused.emplace(is_tied_head ? embedding : bare, tensor);
    if (is_first || are_copies(*place->second, *tensor)) continue;
    throw invalid_model(stored.where, place->second->name + " and " + name +
                                          " differ, and in this model they are one tensor");
  }
  if (unused.empty()) throw invalid_model(stored.where, "no tensors");

  const auto take = [&](const std::string& name, const Sizes& shape, bool is_transposed) -> TensorSource {
    if (const auto found = unused.extract(name)) return found.mapped()->to_source(shape, is_transposed);
    const int rows = shape.size() == 2 ? static_cast<int>(shape.front()) : 1;
    return {name, DType::kF32, rows, static_cast<int>(shape.back()), is_transposed, {}};
  };
  MatchedWeights matched{current, gather_sources(config, current, "", embedding, take)};
  if (unused.empty()) return matched;
  throw invalid_model(stored.where, "tensor " + unused.begin()->second->name + " has no place in the model");
}

}  // namespace coppice
