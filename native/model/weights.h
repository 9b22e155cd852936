#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "model/spec.h"
#include "model/tensor_source.h"

namespace coppice {

struct LinearWeights {
  PackedWeight weight;
  const float* bias;  // may be null
};

struct LayerWeights {
  Norm attention_norm;
  LinearWeights qkv;
  Norm query_norm;  // this and key_norm have a null weight in families without them
  Norm key_norm;
  LinearWeights attention_out;
  Norm mlp_norm;
  LinearWeights mlp_in;
  LinearWeights mlp_out;
};

// On the device, in one buffer. Matrices keep the checkpoint's precision; vectors are float32.
struct Weights {
  ModelSpec spec;
  Buffer memory;
  size_t bytes;
  PackedWeight embedding;
  PackedWeight positions;  // null data with RoPE
  std::vector<LayerWeights> layers;
  Norm final_norm;
  PackedWeight head;                            // the embedding itself when they are tied
  bool is_classifier;                           // then the head has a row for each label
  std::map<std::string, PackedWeight> by_name;  // all that can be read back; a vector is plain floats
};

// LoRA: a linear layer's output gains up * (down * input). Both have null data where a layer has none.
struct LowRank {
  PackedWeight down;
  PackedWeight up;  // with the adapter's scale multiplied in
};

struct LayerAdapter {
  LowRank qkv;
  LowRank attention_out;
  LowRank mlp_in;
  LowRank mlp_out;
};

struct Adapter {
  static constexpr int kMaxRank = 768;  // of the parts of one stacked layer together

  Buffer memory;
  std::vector<LayerAdapter> layers;
};

struct LoadOptions {
  std::optional<DType> matrix_dtype;  // to round to; default: the sources' own
  const Weights* current = nullptr;   // for the sources that keep their values
  bool requires_finite = false;       // of what is read, once it is rounded
};

// When these return, the result is whole, and any backend of the same device may use it.
Weights load_weights(Backend& backend, const ModelSpec& spec, const WeightSources& sources,
                     const LoadOptions& options = {});
Adapter load_adapter(Backend& backend, const ModelSpec& spec, const WeightSources& sources);

}  // namespace coppice
