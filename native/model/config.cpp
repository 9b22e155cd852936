#include "model/config.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <set>

#include "model/families/rope.h"

namespace coppice {
namespace {

constexpr int kMaxLabels = 65536;

Family find_family(const ConfigFields& config) {
  using namespace families;
  std::vector<JsonValue> known;
  for (const auto entry : {gpt2, llama, qwen2, qwen3, gemma3}) {
    Family family = entry();
    if (config.get("model_type") == family.model_type) return family;
    known.emplace_back(family.model_type);
  }
  throw config.refusal("model_type", show_alternatives(known));
}

void check_architecture(const ConfigFields& config, const Family& family, HeadKind head) {
  std::vector<JsonValue> allowed;
  if (head == HeadKind::kLabels) {
    allowed.push_back(JsonValue::list({family.classifier}));
  } else {
    for (const char* name : family.architectures) allowed.push_back(JsonValue::list({name}));
  }
  if (head == HeadKind::kLabels && !config.has("architectures"))
    throw config.refusal("architectures", show_alternatives(allowed));
  config.allow_only("architectures", allowed);
}

// What transformers reads for a model of any family. A field that is neither here nor in the family's entry
// is one that transformers does not compute with.
void check_common_switches(const ConfigFields& config) {
  config.allow_only("is_encoder_decoder", {false});
  config.allow_only("per_layer_config", {JsonValue::object({})});
  config.allow_only("kv_sharing_modes", {JsonValue::list({})});
  config.allow_only("configuration_files", {JsonValue::list({})});
  config.allow_only("transformers_weights", {"model.safetensors", "model.safetensors.index.json"});
  // Null too makes attention go both ways.
  if (config.contains("is_causal") && !config.flag("is_causal")) throw config.refusal("is_causal", "true");
  if (config.has("quantization_config"))
    throw config.refusal("quantization_config", "none (quantized checkpoints are not supported)");
}

// Ids outside the vocabulary are dropped: they are never sampled, and small models often inherit one.
std::vector<int> read_eos_tokens(const ConfigFields& fields, int vocab_size) {
  std::vector<int> ids;
  std::set<double> seen;
  for (const JsonValue& id : fields.list("eos_token_id")) {
    if (!id.is_integer()) throw fields.refusal("eos_token_id", "a token id or a list of them");
    if (id.number >= 0 && id.number < vocab_size && seen.insert(id.number).second)
      ids.push_back(static_cast<int>(id.number));
  }
  return ids;
}

std::vector<std::string> read_labels(const ConfigFields& config) {
  const ConfigFields names = config.object("id2label");
  const size_t count = names.entries().empty() ? config.count("num_labels", 2) : names.entries().size();
  if (count > kMaxLabels) throw config.refusal("num_labels", "at most " + std::to_string(kMaxLabels));
  std::vector<std::string> labels(count);
  for (size_t id = 0; id < count; ++id) labels[id] = "LABEL_" + std::to_string(id);
  for (const auto& [key, name] : names.entries()) {
    size_t id = count;
    std::from_chars(key.data(), key.data() + key.size(), id);
    if (id >= count || key != std::to_string(id) || name.is_null()) continue;
    labels[id] = name.type == JsonValue::Type::kString ? name.text : name.show();
  }
  return labels;
}

template <class Items, class Describe>
JsonValue describe_each(const Items& items, const Describe& describe) {
  std::vector<JsonValue> values;
  values.reserve(items.size());
  for (const auto& item : items) values.emplace_back(describe(item));
  return JsonValue::list(std::move(values));
}

}  // namespace

ModelConfig read_model_config(const ConfigFields& written, const ConfigFields& generation, HeadKind head) {
  const Family family = find_family(written);
  ModelConfig model;
  model.family = family.model_type;
  ConfigFields config = written;
  for (const auto& [field, value] : family.defaults) config.set_default(field, value);
  for (const auto& [alias, field] : family.aliases) {
    if (!config.has(alias) || config.get(alias) == config.get(field)) continue;
    config.set(field, config.get(alias));
    model.overrides.emplace_back(alias);
  }

  check_architecture(config, family, head);
  check_common_switches(config);
  for (const auto& [field, values] : family.only) config.allow_only(field, values);
  model.spec = family.spec(config);
  if (config.count("attention_chunk_size", INT_MAX) < model.spec.context_length)
    throw config.refusal("attention_chunk_size", "none");
  model.layout = family.layout(config);
  model.eos_tokens =
      read_eos_tokens(generation.has("eos_token_id") ? generation : config, model.spec.vocab_size);
  for (const std::string& field : families::rope_overrides(config)) model.overrides.push_back(field);

  model.is_tied = config.flag("tie_word_embeddings");
  if (head == HeadKind::kTokens) {
    model.spec.heads = {{std::string(HeadSpec::kTokens), model.spec.vocab_size, model.is_tied}};
    return model;
  }
  model.labels = read_labels(config);
  model.spec.heads = {{std::string(HeadSpec::kLabels), static_cast<int>(model.labels.size())}};
  const JsonValue& pad = config.get("pad_token_id");
  if (pad.is_integer() && std::abs(pad.number) <= INT_MAX) model.pad_token = static_cast<int>(pad.number);
  return model;
}

std::vector<JsonEntry> describe_spec(const ModelSpec& spec) {
  const auto& [attention, mlp, has_output_norms] = spec.layers.front();
  const auto describe_table = [](const std::vector<float>& table) {
    return describe_each(table, [](float frequency) { return double{frequency}; });
  };
  const auto describe_layer = [](const LayerSpec& layer) {
    return JsonValue::object({{"window", layer.attention.window}, {"ropeTable", layer.attention.rope_table}});
  };
  const char* const gated = mlp.activation == ActivationKind::kSwiglu ? "swiglu" : "geglu";
  return {
      {"vocabSize", spec.vocab_size},
      {"hiddenSize", spec.hidden_size},
      {"layerCount", spec.layer_count()},
      {"headCount", attention.head_count},
      {"kvHeadCount", attention.kv_head_count},
      {"headDim", attention.head_dim},
      {"mlpSize", mlp.size},
      {"contextLength", spec.context_length},
      {"norm", spec.norm.kind == NormKind::kRms ? "rms" : "layer"},
      {"normEpsilon", double{spec.norm.epsilon}},
      {"activation", is_gated(mlp.activation) ? gated : "gelu"},
      {"attentionScale", double{attention.scale}},
      {"ropeFrequencies", describe_each(spec.rope_tables, describe_table)},
      {"layers", describe_each(spec.layers, describe_layer)},
  };
}

void require_same_model(const std::string& where, const ModelConfig& loaded, const ModelConfig& other) {
  const auto compare = [&](const std::string& key, const JsonValue& was, const JsonValue& now) {
    if (was == now) return;
    throw invalid_model(
        where, "another model: its " + key + " is " + now.show() + ", and the engine's " + was.show());
  };
  compare("family", loaded.family, other.family);
  const std::vector<JsonEntry> was = describe_spec(loaded.spec);
  const std::vector<JsonEntry> now = describe_spec(other.spec);
  for (size_t i = 0; i < was.size(); ++i) compare(was[i].key, was[i].value, now[i].value);
  if (loaded.layout != other.layout)
    throw invalid_model(where, "another model: its layers have other biases");
}

}  // namespace coppice
