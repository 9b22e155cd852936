// All that the decoder knows of a model, whatever its family.
//
// Its tensors go by these names. Matrices are [outputs, inputs], and a name in brackets is optional.
//
//   embedding                                      [vocab_size, hidden_size]
//   positions                                      [context_length, hidden_size], with learned positions
//   layers.N.{attentionNorm, mlpNorm}.weight, [.bias]
//   layers.N.{attentionOutNorm, mlpOutNorm}.weight, [.bias]    with output norms
//   layers.N.{queryNorm, keyNorm}.weight, [.bias]              [head_dim], with head norms
//   layers.N.{qkv, attentionOut, mlpIn, mlpOut}.weight, [.bias]
//   finalNorm.weight, [.bias]
//   the name of each head that is not tied         [size, hidden_size]
//
// `qkv` stacks queries, keys and values. `mlpIn` is gate then up, or up alone.
#pragma once

#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/kv_cache.h"
#include "kernels/layers.h"

namespace coppice {

struct NormSpec {
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  float weight_offset = 0;  // added to the checkpoint's weights: 1 for Gemma's (1 + w)
};

struct AttentionSpec {
  static constexpr int kNoRope = -1;

  int head_count = 0;
  int kv_head_count = 0;  // this and head_dim are the same in every layer of a model
  int head_dim = 0;
  float scale = 0;           // multiplies the scores; most families have default_scale(head_dim)
  int window = 0;            // a token attends to itself and the `window - 1` before it; 0 for all before it
  int rope_table = kNoRope;  // an index into ModelSpec::rope_tables
  bool has_head_norms = false;  // on each query and key head, before RoPE

  static float default_scale(int head_dim) { return 1 / std::sqrt(static_cast<float>(head_dim)); }
  int query_size() const { return head_count * head_dim; }
  int kv_size() const { return kv_head_count * head_dim; }
  int qkv_size() const { return query_size() + 2 * kv_size(); }
};

struct MlpSpec {
  int size = 0;
  ActivationKind activation = ActivationKind::kSwiglu;

  int in_size() const { return is_gated(activation) ? 2 * size : size; }
};

// Each of the two adds sublayer(norm(x)) to the residual stream x.
struct LayerSpec {
  AttentionSpec attention;
  MlpSpec mlp;
  bool has_output_norms = false;  // then it adds norm(sublayer(norm(x)))
};

// A linear map of the final hidden states.
struct HeadSpec {
  static constexpr std::string_view kTokens = "head";    // a logit for each token of the vocabulary
  static constexpr std::string_view kLabels = "labels";  // a sequence classifier's

  std::string name;
  int size = 0;
  bool is_tied = false;  // its matrix is the embedding, without the embedding's scale
};

struct ModelSpec {
  int vocab_size = 0;
  int hidden_size = 0;
  int context_length = 0;
  float embedding_scale = 1;
  bool has_learned_positions = false;
  std::vector<std::vector<float>> rope_tables;  // each [head_dim / 2], in radians a position
  NormSpec norm;                                // of every norm in the model
  std::vector<LayerSpec> layers;
  std::vector<HeadSpec> heads;  // requests read the first
  Numerics numerics;

  int layer_count() const { return static_cast<int>(layers.size()); }
  KvShape kv_shape() const {
    return {layer_count(), layers.front().attention.kv_head_count, layers.front().attention.head_dim,
            numerics.kv_dtype};
  }
};

}  // namespace coppice
