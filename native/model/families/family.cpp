#include "model/families/family.h"

#include <algorithm>

#include "model/families/rope.h"

namespace coppice::families {
namespace {

// A spec is built before a tensor can show its sizes to be wrong.
constexpr int kMaxLayers = 65536;
constexpr int kMaxHeadDim = 65536;

AttentionSpec llama_attention(const ConfigFields& config) {
  const int heads = config.count("num_attention_heads");
  const int kv_heads = config.count("num_key_value_heads", heads);
  if (heads % kv_heads != 0) {
    throw config.refusal("num_key_value_heads",
                         "a divisor of num_attention_heads (" + std::to_string(heads) + ")");
  }
  const int head_dim = config.count("head_dim", config.count("hidden_size") / heads);
  if (head_dim > kMaxHeadDim) {
    throw config.refusal(config.has("head_dim") ? "head_dim" : "hidden_size",
                         "at most " + std::to_string(kMaxHeadDim) + " values a head");
  }
  if (head_dim % 2 != 0) throw config.refusal("head_dim", "an even number, since RoPE rotates pairs");
  return {.head_count = heads,
          .kv_head_count = kv_heads,
          .head_dim = head_dim,
          .scale = AttentionSpec::default_scale(head_dim),
          .rope_table = 0};
}

}  // namespace

int read_layer_count(const ConfigFields& config, const char* field) {
  if (config.count(field) > kMaxLayers) throw config.refusal(field, "at most " + std::to_string(kMaxLayers));
  return config.count(field);
}

std::vector<bool> read_sliding_layers(const ConfigFields& config, int layer_count) {
  std::vector<bool> slides;
  if (!config.has("layer_types")) {
    for (int i = 1; i <= layer_count; ++i) slides.push_back(i % config.count("sliding_window_pattern") != 0);
    return slides;
  }
  const std::vector<JsonValue>& types = config.get("layer_types").items;
  for (const JsonValue& type : types) {
    if (type == "sliding_attention" || type == "full_attention")
      slides.push_back(type == "sliding_attention");
  }
  if (slides.size() == types.size() && std::ssize(slides) == layer_count) return slides;
  throw config.refusal("layer_types", "'sliding_attention' or 'full_attention' for each of the " +
                                          std::to_string(layer_count) + " layers");
}

void require_full_attention(const ConfigFields& config, int context_length,
                            std::optional<bool> has_windowed_layers) {
  const bool is_on =
      (!has_windowed_layers || config.flag("use_sliding_window")) && config.has("sliding_window");
  const auto is_wide = [&] { return config.count("sliding_window") >= context_length; };
  if (config.has("layer_types")) {
    const auto is_full = [&](const JsonValue& type) {
      return type == "full_attention" || (type == "sliding_attention" && is_on && is_wide());
    };
    const JsonValue& types = config.get("layer_types");
    if (types.type == JsonValue::Type::kList && std::ranges::all_of(types.items, is_full)) return;
    throw config.refusal("layer_types", "only 'full_attention' (a sliding_window is not supported)");
  }
  if (!is_on || !has_windowed_layers.value_or(true) || is_wide()) return;
  throw has_windowed_layers ? config.refusal("use_sliding_window", "false")
                            : config.refusal("sliding_window", "none");
}

ModelSpec llama_sizes(const ConfigFields& config) {
  const LayerSpec layer{llama_attention(config),
                        {config.count("intermediate_size"), ActivationKind::kSwiglu}};
  ModelSpec spec;
  spec.vocab_size = config.count("vocab_size");
  spec.hidden_size = config.count("hidden_size");
  spec.context_length = config.count("max_position_embeddings");
  spec.norm = {NormKind::kRms, static_cast<float>(config.positive("rms_norm_eps"))};
  spec.layers.assign(read_layer_count(config, "num_hidden_layers"), layer);
  return spec;
}

ModelSpec llama_spec(const ConfigFields& config) {
  ModelSpec spec = llama_sizes(config);
  spec.rope_tables = {rope_frequencies(rope_parameters(config), config, config.positive("rope_theta", 10'000),
                                       spec.layers.front().attention.head_dim)};
  return spec;
}

TensorLayout llama_layout(const LlamaVariant& variant) {
  TensorLayout layout{
      .prefix = "model.",
      .embedding = "embed_tokens",
      .positions = "",
      .layers = "layers",
      .layer = {{Part::kAttentionNorm, {"input_layernorm"}},
                {Part::kQkv, {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, variant.qkv_bias},
                {Part::kAttentionOut, {"self_attn.o_proj"}, variant.out_bias},
                {Part::kMlpNorm, {variant.mlp_norm}},
                {Part::kMlpIn, {"mlp.gate_proj", "mlp.up_proj"}, variant.mlp_bias},
                {Part::kMlpOut, {"mlp.down_proj"}, variant.mlp_bias}},
      .final_norm = "norm",
      .buffers = {".rotary_emb.inv_freq"},
  };
  if (variant.head_norms) {
    layout.layer.push_back({Part::kQueryNorm, {"self_attn.q_norm"}});
    layout.layer.push_back({Part::kKeyNorm, {"self_attn.k_norm"}});
  }
  return layout;
}

}  // namespace coppice::families
