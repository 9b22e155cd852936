#include "model/families/family.h"
#include "model/families/rope.h"

namespace coppice::families {
namespace {

ModelSpec gemma3_spec(const ConfigFields& config) {
  ModelSpec spec = llama_sizes(config);
  spec.embedding_scale = static_cast<float>(std::sqrt(spec.hidden_size));
  spec.norm.weight_offset = 1;
  const int head_dim = spec.layers.front().attention.head_dim;
  spec.rope_tables = {
      rope_frequencies(rope_parameters(config, "full_attention"), config, config.positive("rope_theta", 1e6),
                       head_dim),
      rope_frequencies(rope_parameters(config, "sliding_attention"), config,
                       config.positive("rope_local_base_freq", 1e4), head_dim),
  };
  const std::vector<bool> slides = read_sliding_layers(config, spec.layer_count());
  for (int i = 0; i < spec.layer_count(); ++i) {
    LayerSpec& layer = spec.layers[i];
    layer.attention.scale = AttentionSpec::default_scale(config.count("query_pre_attn_scalar"));
    layer.attention.window = slides[i] ? config.count("sliding_window") : 0;
    layer.attention.rope_table = slides[i] ? 1 : 0;
    layer.attention.has_head_norms = true;
    layer.mlp.activation = ActivationKind::kGeglu;
    layer.has_output_norms = true;
  }
  return spec;
}

TensorLayout gemma3_layout(const ConfigFields& config) {
  const bool bias = config.flag("attention_bias");
  TensorLayout layout = llama_layout(
      {.qkv_bias = bias, .out_bias = bias, .head_norms = true, .mlp_norm = "pre_feedforward_layernorm"});
  layout.layer.push_back({Part::kAttentionOutNorm, {"post_attention_layernorm"}});
  layout.layer.push_back({Part::kMlpOutNorm, {"post_feedforward_layernorm"}});
  return layout;
}

}  // namespace

Family gemma3() {
  return {
      .model_type = "gemma3_text",
      .architectures = {"Gemma3ForCausalLM", "Gemma3TextModel"},
      .classifier = "Gemma3TextForSequenceClassification",
      .defaults = {{"vocab_size", 262208},
                   {"hidden_size", 2304},
                   {"intermediate_size", 9216},
                   {"num_hidden_layers", 26},
                   {"num_attention_heads", 8},
                   {"num_key_value_heads", 4},
                   {"head_dim", 256},
                   {"max_position_embeddings", 131072},
                   {"rms_norm_eps", 1e-6},
                   {"query_pre_attn_scalar", 256},
                   {"sliding_window", 4096},
                   {"sliding_window_pattern", 6},
                   {"tie_word_embeddings", true},
                   {"pad_token_id", 0},
                   {"eos_token_id", 1}},
      .aliases = {},
      .only = {{"hidden_activation", {"gelu_pytorch_tanh", "gelu_new", "gelu_fast"}},
               {"attn_logit_softcapping", {JsonValue()}},
               {"final_logit_softcapping", {JsonValue()}},
               {"use_bidirectional_attention", {false}}},
      .spec = gemma3_spec,
      .layout = gemma3_layout,
  };
}

}  // namespace coppice::families
