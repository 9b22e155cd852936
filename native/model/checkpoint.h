// Matches a checkpoint's tensors to the decoder's parameters, accounting for every one on both sides.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/config.h"
#include "model/tensor_source.h"

namespace coppice {

// A tensor as a front end found it, in a safetensors file or in memory.
struct StoredTensor {
  std::string name;
  std::string where;                          // for messages
  std::string dtype;                          // as safetensors spells it, such as "BF16"
  std::optional<std::vector<int64_t>> shape;  // without one, only the number of values is checked
  uint64_t byte_length = 0;
  ByteReader read;

  // Throws unless it holds floats of this shape: [length], or [outputs, inputs] before it is transposed.
  TensorSource to_source(const std::vector<int64_t>& expected, bool is_transposed = false) const;
};

struct StoredTensors {
  std::string where;  // for messages
  std::vector<StoredTensor> tensors;

  std::map<std::string, const StoredTensor*> by_name() const;  // throws if one comes twice
};

// A module of the checkpoint: some rows of one of the decoder's stacked modules.
struct LayerModule {
  std::string name;       // without the layout's prefix, such as "layers.0.self_attn.k_proj"
  std::string parameter;  // such as "layers.0.qkv"
  int64_t first_row;
  int64_t rows;
  int64_t cols;  // 0 in a norm
  int64_t stack_rows;
  bool has_bias;
};
std::vector<LayerModule> layer_modules(const ModelConfig& config, int layer);

struct MatchedWeights {
  ModelSpec spec;  // with its head tied or not, as the tensors have it
  WeightSources sources;
};

// Each may read two tensors, to see whether a tied head is a copy of the embedding.
MatchedWeights match_weights(const ModelConfig& config, const StoredTensors& stored);
// The tensors that are left out keep their values in the weights of `current`. A tied head stays tied.
MatchedWeights match_some_weights(const ModelConfig& config, const StoredTensors& stored,
                                  const ModelSpec& current);

}  // namespace coppice
