// Each step rounds to float32 where transformers does: an error of one unit in the last place is multiplied
// by the position, and shows in the logprobs of long prompts.
#include "model/families/rope.h"

#include <cmath>
#include <numbers>

namespace coppice::families {
namespace {

constexpr const char* kTrainedLength = "original_max_position_embeddings";

// torch divides a scalar by a tensor through the tensor's reciprocal.
float scalar_over(double scalar, float x) { return 1 / x * static_cast<float>(scalar); }

void scale_linearly(const ConfigFields& rope, std::vector<float>& frequencies) {
  const auto factor = static_cast<float>(rope.positive("factor"));
  for (float& frequency : frequencies) frequency /= factor;
}

// Slows the long waves, keeps the short ones and blends those between.
void scale_as_llama3(const ConfigFields& rope, const ConfigFields& config, std::vector<float>& frequencies) {
  const auto factor = static_cast<float>(rope.positive("factor"));
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  const double trained_length =
      config.count(kTrainedLength, rope.count(kTrainedLength, config.count("max_position_embeddings")));
  if (high < low)
    throw rope.refusal("high_freq_factor", "at least low_freq_factor (" + JsonValue(low).show() + ")");
  for (float& frequency : frequencies) {
    const float wavelength = scalar_over(2 * std::numbers::pi, frequency);
    if (wavelength > static_cast<float>(trained_length / low)) {
      frequency /= factor;
    } else if (wavelength > static_cast<float>(trained_length / high)) {
      const float kept = (scalar_over(trained_length, wavelength) - static_cast<float>(low)) /
                         static_cast<float>(high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
}

}  // namespace

ConfigFields rope_parameters(const ConfigFields& config) {
  return config.object(config.object("rope_scaling").entries().empty() ? "rope_parameters" : "rope_scaling");
}

ConfigFields rope_parameters(const ConfigFields& config, const std::string& layer_type) {
  const ConfigFields by_type = config.object("rope_parameters");
  for (const auto& [field, value] : by_type.entries()) {
    if (field != "full_attention" && field != "sliding_attention")
      throw by_type.refusal(field, "none: the parameters go under full_attention and sliding_attention");
  }
  const ConfigFields own = by_type.object(layer_type);
  const bool is_scaled = layer_type == "full_attention" && config.has("rope_scaling");
  ConfigFields rope = is_scaled ? config.object("rope_scaling") : own;
  for (const auto& [field, value] : own.entries()) rope.set_default(field, value);
  // transformers starts from this, so it ignores the older spelling `type` in `rope_scaling`.
  if (!by_type.has(layer_type)) rope.set_default("rope_type", "default");
  for (const char* type : {"rope_type", "type"}) rope.allow_only(type, {"default", "linear"});
  return rope;
}

std::vector<float> rope_frequencies(const ConfigFields& rope, const ConfigFields& config, double theta,
                                    int head_dim) {
  for (const auto& [field, value] : rope.entries()) {
    if (value.type == JsonValue::Type::kObject)
      throw rope.refusal(field, "one set of parameters for all layers");
  }
  for (const ConfigFields* fields : {&config, &rope}) fields->allow_only("partial_rotary_factor", {1});
  const char* type = rope.has("type") && !rope.has("rope_type") ? "type" : "rope_type";
  rope.allow_only(type, {"default", "linear", "llama3"});

  const double base = static_cast<float>(rope.positive("rope_theta", theta));
  std::vector<float> frequencies(head_dim / 2);
  for (int pair = 0; pair < head_dim / 2; ++pair) {
    // In float64, so that the float32 result does not depend on the C library's last place.
    const double exponent = static_cast<float>(2.0 * pair / head_dim);
    frequencies[pair] = 1 / static_cast<float>(std::pow(base, exponent));
  }
  if (rope.get(type) == "linear") scale_linearly(rope, frequencies);
  if (rope.get(type) == "llama3") scale_as_llama3(rope, config, frequencies);
  return frequencies;
}

std::vector<std::string> rope_overrides(const ConfigFields& config) {
  if (!config.has(kTrainedLength)) return {};
  const ConfigFields rope = rope_parameters(config);
  const JsonValue& inner =
      rope.has(kTrainedLength) ? rope.get(kTrainedLength) : config.get("max_position_embeddings");
  if (rope.has("low_freq_factor") && config.get(kTrainedLength) != inner) return {kTrainedLength};
  return {};
}

}  // namespace coppice::families
