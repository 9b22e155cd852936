#include <algorithm>
#include <climits>

#include "model/families/family.h"

namespace coppice::families {
namespace {

ModelSpec gpt2_spec(const ConfigFields& config) {
  const int hidden = config.count("n_embd");
  const int heads = config.count("n_head");
  if (hidden % heads != 0)
    throw config.refusal("n_head", "a divisor of n_embd (" + std::to_string(hidden) + ")");
  const LayerSpec layer{
      {heads, heads, hidden / heads, AttentionSpec::default_scale(hidden / heads)},
      {config.count("n_inner", 4 * std::min(hidden, INT_MAX / 4)), ActivationKind::kGelu},
  };
  ModelSpec spec;
  spec.vocab_size = config.count("vocab_size");
  spec.hidden_size = hidden;
  spec.context_length = config.count("n_positions");
  spec.has_learned_positions = true;
  spec.norm = {NormKind::kLayer, static_cast<float>(config.positive("layer_norm_epsilon"))};
  spec.layers.assign(read_layer_count(config, "n_layer"), layer);
  require_full_attention(config, spec.context_length);
  return spec;
}

TensorLayout gpt2_layout(const ConfigFields& /*config*/) {
  return {
      .prefix = "transformer.",
      .embedding = "wte",
      .positions = "wpe",
      .layers = "h",
      .layer = {{Part::kAttentionNorm, {"ln_1"}, true},
                {Part::kQkv, {"attn.c_attn"}, true},
                {Part::kAttentionOut, {"attn.c_proj"}, true},
                {Part::kMlpNorm, {"ln_2"}, true},
                {Part::kMlpIn, {"mlp.c_fc"}, true},
                {Part::kMlpOut, {"mlp.c_proj"}, true}},
      .final_norm = "ln_f",
      .has_final_bias = true,
      .is_transposed = true,
      .buffers = {".attn.bias", ".attn.masked_bias"},  // the causal mask
  };
}

}  // namespace

Family gpt2() {
  return {
      .model_type = "gpt2",
      .architectures = {"GPT2LMHeadModel", "GPT2Model"},
      .classifier = "GPT2ForSequenceClassification",
      .defaults = {{"n_positions", 1024},
                   {"layer_norm_epsilon", 1e-5},
                   {"tie_word_embeddings", true},
                   {"eos_token_id", 50256}},
      .aliases = {{"hidden_size", "n_embd"},
                  {"max_position_embeddings", "n_positions"},
                  {"num_attention_heads", "n_head"},
                  {"num_hidden_layers", "n_layer"}},
      .only = {{"activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"}},  // one function
               {"scale_attn_weights", {true}},
               {"scale_attn_by_inverse_layer_idx", {false}},
               {"add_cross_attention", {false}}},
      .spec = gpt2_spec,
      .layout = gpt2_layout,
  };
}

}  // namespace coppice::families
