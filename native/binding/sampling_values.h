// Sampling options that the kernel and the engine both take.
#pragma once

#include "binding/values.h"
#include "kernels/adaptive_temperature.h"

namespace coppice::binding {

// Off if it was left out.
inline AdaptiveTemperature adaptive_temperature_at(const Napi::Object& object, const char* key) {
  if (!has(object, key)) return {};
  const Napi::Object option = object_at(object, key);
  const auto field = [&](const char* name) { return static_cast<float>(number_at(option, name)); };
  return {field("pivot"), field("min"), field("max"), field("strength")};
}

}  // namespace coppice::binding
