#include "model/peft.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <memory>
#include <string_view>

namespace coppice {
namespace {

constexpr const char* kPeftPrefix = "base_model.model.";

// Any other field must be off: PEFT keeps gaining variants that are not plain LoRA.
constexpr std::string_view kKnownFields[] = {
    // Read here.
    "peft_type", "r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "bias",
    "init_lora_weights", "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern",
    // Records, and settings of training or of a variant that another field turns on.
    "base_model_name_or_path", "revision", "task_type", "auto_mapping", "peft_version", "inference_mode",
    "lora_dropout", "fan_in_fan_out", "ensure_weight_tying", "runtime_config", "megatron_core",
    "qalora_group_size", "loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config"};

// The others change the base weights too, so the adapter fits the checkpoint only once PEFT has converted it.
constexpr std::string_view kKeepsTheBase[] = {"true",       "false", "gaussian", "eva",
                                              "orthogonal", "mica",  "nora"};

bool is_among(std::string_view name, std::span<const std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

void require_plain_lora(const ConfigFields& config) {
  config.allow_only("peft_type", {"LORA"});
  config.allow_only("bias", {"none"});
  for (const auto& [field, value] : config.entries()) {
    // An empty object turns a variant on, with its defaults.
    const bool is_off = value.is_null() || value == false || value == JsonValue::list({});
    if (!is_off && !is_among(field, kKnownFields))
      throw config.refusal(field, "false or null, as in plain LoRA");
  }
  const JsonValue& method = config.get("init_lora_weights");
  std::string name = method.text;
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (!method.is_null() && method.type != JsonValue::Type::kBool && !is_among(name, kKeepsTheBase))
    throw config.refusal("init_lora_weights", "a method that leaves the base weights as they are");
}

// What adapter_config.json says of one module, by PEFT's rules.
struct ModuleSettings {
  const ConfigFields& config;
  const PatternMatcher& matcher;
  const std::string& module;

  bool matches(const std::string& pattern, const char* field) const {
    if (const std::optional<bool> result = matcher(pattern, module)) return *result;
    throw config.refusal(field, "regular expressions");
  }

  // The field is a pattern for the whole name, or a list of its possible ends.
  bool is_named_by(const char* field) const {
    const JsonValue& value = config.get(field);
    if (value.type == JsonValue::Type::kString) return matches(value.text, field);
    return std::ranges::any_of(
        value.items, [&](const JsonValue& end) { return ("." + module).ends_with("." + end.text); });
  }

  bool is_target(int layer) const {
    if (is_named_by("exclude_modules")) return false;
    const JsonValue& targets = config.get("target_modules");
    if (targets.is_null() || targets == "all-linear") return true;
    if (targets.type != JsonValue::Type::kList) return is_named_by("target_modules");
    if (std::ranges::count(targets.items, JsonValue(module)) > 0) return true;

    std::string lists;
    for (const JsonValue& list : config.list("layers_pattern"))
      lists += (lists.empty() ? "" : "|") + list.text;
    const bool is_in_list =
        lists.empty() || matches(R"((.*\.)?()" + lists + R"()\.\d+\..*)", "layers_pattern");
    const std::vector<JsonValue> layers = config.list("layers_to_transform");
    return is_named_by("target_modules") &&
           (layers.empty() || (is_in_list && std::ranges::count(layers, JsonValue(layer)) > 0));
  }

  // The first pattern that matches the end of the module's name, from a dot on, overrides the field.
  double setting(const char* field, const char* pattern_field) const {
    const ConfigFields patterns = config.object(pattern_field);
    for (const auto& [pattern, value] : patterns.entries()) {
      if (matches(R"((.*\.)?()" + pattern + ")", pattern_field)) return patterns.positive(pattern);
    }
    return config.positive(field);
  }
};

std::vector<float> read_finite(const TensorSource& source) {
  std::vector<float> values(static_cast<size_t>(source.rows) * source.cols);
  std::vector<float> stored(values.size());  // room enough for any dtype
  source.read(0, std::as_writable_bytes(std::span(stored)).first(values.size() * size_of(source.dtype)));
  for (size_t i = 0; i < values.size(); ++i) values[i] = element_at(stored.data(), source.dtype, i);
  if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return values;
  throw Error("INVALID_MODEL", "tensor " + source.name + " holds NaN or infinity");
}

TensorSource owning_source(const std::string& name, std::vector<float> values, int rows) {
  const auto cols = static_cast<int>(values.size() / rows);
  const auto held = std::make_shared<const std::vector<float>>(std::move(values));
  const auto read = [held](size_t offset, std::span<std::byte> out) {
    memory_reader(std::as_bytes(std::span(*held)))(offset, out);
  };
  return {name, DType::kF32, rows, cols, false, read};
}

// The down matrices go on top of each other, and the up matrices along a diagonal.
void stack_layer(std::span<const PeftModule> modules, WeightSources& sources) {
  const LoraSite& first = modules.front().site;
  int ranks = 0;
  for (const PeftModule& module : modules) ranks += module.down.rows;
  std::vector<float> downs;
  std::vector<float> ups(static_cast<size_t>(first.stack_rows) * ranks);
  int first_rank = 0;
  for (const auto& [site, scale, down, up] : modules) {
    const std::vector<float> down_values = read_finite(down);
    downs.insert(downs.end(), down_values.begin(), down_values.end());
    const std::vector<float> up_values = read_finite(up);
    const size_t rank = down.rows;
    for (size_t i = 0; i < up_values.size(); ++i)
      ups.at((site.first_row + i / rank) * ranks + first_rank + i % rank) =
          static_cast<float>(scale * up_values[i]);
    first_rank += down.rows;
  }
  sources[first.linear + ".down"] = {owning_source(first.linear, std::move(downs), ranks)};
  sources[first.linear + ".up"] = {owning_source(first.linear, std::move(ups), first.stack_rows)};
}

}  // namespace

std::vector<LoraSite> lora_sites(const ModelConfig& config) {
  std::vector<LoraSite> sites;
  for (int layer = 0; layer < config.spec.layer_count(); ++layer) {
    for (const LayerModule& module : layer_modules(config, layer)) {
      if (module.cols == 0) continue;
      sites.push_back({config.layout.prefix + module.name, module.parameter, layer,
                       static_cast<int>(module.first_row), static_cast<int>(module.rows),
                       static_cast<int>(module.cols), static_cast<int>(module.stack_rows)});
    }
  }
  return sites;
}

std::string peft_tensor_name(const std::string& module, char kind) {
  return kPeftPrefix + module + ".lora_" + kind + ".weight";
}

std::vector<PeftModule> match_adapter(const ModelConfig& model, ConfigFields config,
                                      const StoredTensors& stored, const PatternMatcher& matcher) {
  require_plain_lora(config);
  config.set_default("r", 8);
  config.set_default("lora_alpha", 8);
  auto unused = stored.by_name();
  std::vector<PeftModule> modules;
  for (LoraSite& site : lora_sites(model)) {
    // A model that was saved without its head has no prefix.
    const std::string scope = kPeftPrefix + site.name + ".";
    const auto next = unused.lower_bound(scope);
    if (next == unused.end() || !next->first.starts_with(scope))
      site.name.erase(0, model.layout.prefix.size());

    const auto down = unused.extract(peft_tensor_name(site.name, 'A'));
    const auto up = unused.extract(peft_tensor_name(site.name, 'B'));
    if (!down && !up) continue;
    if (!down || !up) throw invalid_model(stored.where, site.name + " has only one of lora_A and lora_B");
    const ModuleSettings settings{config, matcher, site.name};
    if (!settings.is_target(site.layer)) {
      throw invalid_model(stored.where, site.name +
                                            " has tensors that PEFT would ignore: target_modules, "
                                            "exclude_modules or layers_to_transform leaves it out");
    }
    const double rank = settings.setting("r", "rank_pattern");
    if (rank > kMaxModuleRank || rank != std::floor(rank)) {
      throw invalid_model(stored.where, site.name + ": expected a rank of at most " +
                                            std::to_string(kMaxModuleRank) + ", got " +
                                            JsonValue(rank).show());
    }
    const double alpha = settings.setting("lora_alpha", "alpha_pattern");
    modules.push_back({site, alpha / (config.flag("use_rslora") ? std::sqrt(rank) : rank),
                       down.mapped()->to_source({static_cast<int64_t>(rank), site.cols}),
                       up.mapped()->to_source({site.rows, static_cast<int64_t>(rank)})});
  }
  if (!unused.empty()) {
    throw invalid_model(stored.where,
                        "tensor " + unused.begin()->first +
                            " is no LoRA matrix of this model's attention or MLP; merge such an adapter");
  }
  if (modules.empty()) throw invalid_model(stored.where, "no tensors");
  return modules;
}

WeightSources stack_adapter(std::span<const PeftModule> modules) {
  WeightSources sources;
  while (!modules.empty()) {
    size_t count = 1;
    while (count < modules.size() && modules[count].site.linear == modules.front().site.linear) ++count;
    stack_layer(modules.first(count), sources);
    modules = modules.subspan(count);
  }
  return sources;
}

}  // namespace coppice
