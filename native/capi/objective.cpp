// Objectives in C: the built-in presets, which tests/capi holds to those of lib/objectives, and stored text.
#include <algorithm>
#include <map>

#include "capi/batch.h"
#include "kernels/loss/bind.h"

namespace coppice::capi {
namespace {

constexpr const char* kOthers = " (`coppice objective` compiles any other)";

struct Preset {
  std::string_view name;
  const char* aggregate;
  const char* level = "token";
  double clip_low = 0.2;
  double clip_high = 0.2;
  const char* route = "pooled";
  const char* shape = "ratio";
  const char* rule = "ppo";
};

constexpr Preset kPresets[] = {
    {"ppo", "token-mean"},
    {"grpo", "sequence-mean"},
    {"drGrpo", "constant"},
    {"dapo", "token-mean", "token", 0.2, 0.28},
    {"rloo", "sequence-mean", "sequence-sum"},
    {"gspo", "sequence-mean", "sequence-mean", 3e-4, 4e-4},
    {"gspoToken", "sequence-mean", "sequence-mean", 3e-4, 4e-4, "local"},
    {"cispo", "token-mean", "token", 0.2, 0.2, "pooled", "weighted-log", "truncate"},
};

constexpr std::string_view kPresetOptions =
    "aggregate maxLength level clipLow clipHigh dualClip entropyCoefficient kl.estimator kl.coefficient";

// From words of the form option=value.
class Settings {
 public:
  explicit Settings(std::string_view text) {
    const std::vector<std::string_view> known = split(kPresetOptions, " ");
    for (const std::string_view setting : split(text, " \t\r\n")) {
      const auto [option, value] = cut(setting, '=');
      if (std::ranges::find(known, option) == known.end()) {
        refuse("options", "one of " + std::string(kPresetOptions) + kOthers, option);
      }
      if (!values_.emplace(option, value).second) refuse(option, "one value", "two");
    }
  }

  bool has(std::string_view option) const { return values_.contains(option); }

  std::string word(std::string_view option, const char* fallback) const {
    return has(option) ? std::string(values_.at(option)) : fallback;
  }

  double number(std::string_view option, double fallback, double min = -DBL_MAX) const {
    if (!has(option)) return fallback;
    const std::optional<double> value = parse_number(values_.at(option));
    if (!value) refuse(option, "a finite number", values_.at(option));
    require_within(option, *value, min, DBL_MAX);
    return *value;
  }

 private:
  std::map<std::string_view, std::string_view> values_;
};

const Preset& find_preset(std::string_view name) {
  std::string names = "one of";
  for (const Preset& preset : kPresets) {
    if (preset.name == name) return preset;
    names.append(" ").append(preset.name);
  }
  refuse("name", names + kOthers, name);
}

JsonValue trust_region(const Preset& preset, const Settings& settings) {
  JsonValue trust = JsonValue::object({
      {"rule", preset.rule},
      {"low", JsonValue::list({"sub", 1, settings.number("clipLow", preset.clip_low, 0)})},
      {"high", JsonValue::list({"add", 1, settings.number("clipHigh", preset.clip_high, 0)})},
  });
  if (!settings.has("dualClip")) return trust;
  const double dual = settings.number("dualClip", 0);
  if (dual <= 1) refuse("dualClip", "a number above 1", show(dual));
  trust.entries.push_back({"dual", dual});
  return trust;
}

JsonValue preset_source(const Preset& preset, const Settings& settings) {
  JsonValue objective = JsonValue::object({});
  JsonValue term = JsonValue::object({
      {"shape", preset.shape},
      {"ratio",
       JsonValue::object({{"level", settings.word("level", preset.level)}, {"route", preset.route}})},
      {"trust", trust_region(preset, settings)},
      {"aggregate", settings.word("aggregate", preset.aggregate)},
      {"entropy", settings.number("entropyCoefficient", 0)},
  });
  if (settings.has("maxLength")) term.entries.push_back({"maxLength", settings.number("maxLength", 0, 1)});

  const std::string estimator = settings.word("kl.estimator", "k3");
  if (estimator != "exact" && std::ranges::count(loss::kEstimatorNames, estimator) == 0) {
    refuse("kl.estimator", "an estimator of docs/reference/objectives.md, or exact", estimator);
  }
  const double coefficient = settings.number("kl.coefficient", settings.has("kl.estimator") ? 0.001 : 0, 0);
  if (coefficient > 0 && estimator == "exact") {
    term.entries.push_back({"divergence", coefficient});
    objective.entries.push_back({"teacher", JsonValue::object({{"logits", "refLogits"}})});
  } else if (coefficient > 0) {
    const JsonValue kl = JsonValue::object(
        {{"estimator", estimator}, {"anchor", "refLogprobs"}, {"coefficient", coefficient}});
    term.entries.push_back({"regularizers", JsonValue::list({kl})});
  }
  objective.entries.push_back({"terms", JsonValue::list({term})});
  return objective;
}

coppice_objective* new_objective(loss::CompiledObjective compiled) {
  require_within("the number of metrics", static_cast<double>(compiled.metrics.size()), 0,
                 COPPICE_MAX_METRICS - loss::BoundObjective::kBuiltInMetrics);
  return new coppice_objective{std::move(compiled)};
}

}  // namespace
}  // namespace coppice::capi

using namespace coppice;
using namespace coppice::capi;

coppice_status coppice_objective_preset(const char* name, const char* options,
                                        coppice_objective** objective) {
  return guarded([&] {
    required("objective", objective) = nullptr;
    const Preset& preset = find_preset(&required("name", name));
    *objective = new_objective(loss::compile(preset_source(preset, Settings(options ? options : ""))));
  });
}

coppice_status coppice_objective_parse(const char* text, coppice_objective** objective) {
  return guarded([&] {
    required("objective", objective) = nullptr;
    *objective = new_objective(loss::from_text(&required("text", text)));
  });
}

void coppice_objective_destroy(coppice_objective* objective) { delete objective; }
