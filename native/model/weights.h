#pragma once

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
  Buffer memory;
  size_t bytes;
  PackedWeight embedding;
  PackedWeight positions;  // null data with RoPE
  std::vector<LayerWeights> layers;
  Norm final_norm;
  PackedWeight head;  // the embedding itself when they are tied
};

Weights load_weights(Backend& backend, const ModelSpec& spec, const WeightSources& sources);

}  // namespace coppice
