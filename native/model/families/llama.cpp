#include "model/families/family.h"

namespace coppice::families {

Family llama() {
  return {
      .model_type = "llama",
      .architectures = {"LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel"},
      .classifier = "LlamaForSequenceClassification",
      .defaults = {{"max_position_embeddings", 2048}, {"rms_norm_eps", 1e-6}, {"eos_token_id", 2}},
      .aliases = {},
      .only = {{"hidden_act", {"silu", "swish"}}},
      .spec =
          [](const ConfigFields& config) {
            ModelSpec spec = llama_spec(config);
            require_full_attention(config, spec.context_length);
            return spec;
          },
      .layout =
          [](const ConfigFields& config) {
            const bool bias = config.flag("attention_bias");
            return llama_layout({.qkv_bias = bias, .out_bias = bias, .mlp_bias = config.flag("mlp_bias")});
          },
  };
}

}  // namespace coppice::families
