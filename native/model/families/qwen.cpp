#include "model/families/family.h"

namespace coppice::families {
namespace {

ModelSpec qwen_spec(const ConfigFields& config) {
  ModelSpec spec = llama_spec(config);
  const bool has_windowed_layers = config.get("max_window_layers").number < spec.layer_count();
  require_full_attention(config, spec.context_length, has_windowed_layers);
  return spec;
}

}  // namespace

Family qwen2() {
  return {
      .model_type = "qwen2",
      .architectures = {"Qwen2ForCausalLM", "Qwen2Model"},
      .classifier = "Qwen2ForSequenceClassification",
      .defaults = {{"max_position_embeddings", 32768},
                   {"rms_norm_eps", 1e-6},
                   {"sliding_window", 4096},
                   {"max_window_layers", 28}},
      .aliases = {},
      .only = {{"hidden_act", {"silu", "swish"}}},
      .spec = qwen_spec,
      .layout = [](const ConfigFields&) { return llama_layout({.qkv_bias = true}); },
  };
}

Family qwen3() {
  Family family = qwen2();
  family.model_type = "qwen3";
  family.architectures = {"Qwen3ForCausalLM", "Qwen3Model"};
  family.classifier = "Qwen3ForSequenceClassification";
  family.defaults.push_back({"head_dim", 128});
  family.spec = [](const ConfigFields& config) {
    ModelSpec spec = qwen_spec(config);
    for (LayerSpec& layer : spec.layers) layer.attention.has_head_norms = true;
    return spec;
  };
  family.layout = [](const ConfigFields& config) {
    const bool bias = config.flag("attention_bias");
    return llama_layout({.qkv_bias = bias, .out_bias = bias, .head_norms = true});
  };
  return family;
}

}  // namespace coppice::families
