#pragma once

#include <vector>

#include "kernels/kv_layout.h"
#include "kernels/layers.h"

namespace coppice {

// All that the decoder knows of a model, whatever its family. Mirrors lib/model/spec.ts.
struct ModelSpec {
  int vocab_size;
  int hidden_size;
  int layer_count;
  int head_count;
  int kv_head_count;
  int head_dim;
  int mlp_size;
  int context_length;
  NormKind norm;
  float norm_epsilon;
  ActivationKind activation;
  std::vector<float> rope_frequencies;  // [head_dim / 2], or empty when positions are learned
  bool is_int8 = false;                 // of the linear layers and the head

  int query_size() const { return head_count * head_dim; }
  int kv_size() const { return kv_head_count * head_dim; }
  int qkv_size() const { return query_size() + 2 * kv_size(); }
  int mlp_in_size() const { return activation == ActivationKind::kSwiglu ? 2 * mlp_size : mlp_size; }
  KvLayout kv_layout() const { return {layer_count, kv_head_count, head_dim}; }
};

}  // namespace coppice
