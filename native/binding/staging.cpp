#include "binding/staging.h"

#include <utility>

#include "binding/async.h"
#include "binding/model.h"
#include "binding/values.h"

namespace coppice::binding {

Napi::Value start_staging(const Napi::Object& arguments, std::shared_ptr<const Weights> current) {
  const api::Placement placement = placement_from(arguments);
  const auto convert = [](const Napi::Object& given, Staged staged) {
    return to_js(given.Env(), std::move(staged));
  };
  if (has(arguments, "modules")) {
    const auto stage = [placement, stacked = stack_adapter(modules_from(arguments))] {
      return Staged{nullptr, api::stage_adapter(placement, stacked)};
    };
    return run_async(arguments, "coppice.stage", stage, convert);
  }
  api::WeightUpdate update{tensors_from(arguments), nullptr, bool_at(arguments, "partial"), std::nullopt};
  if (has(arguments, "ownConfig")) update.config = config_at(arguments, "ownConfig");
  if (has(arguments, "dtype")) update.matrix_dtype = dtype_at(arguments, "dtype");
  const auto stage = [placement, update = std::move(update), current = std::move(current)] {
    return Staged{api::stage_weights(placement, update, *current), nullptr};
  };
  return run_async(arguments, "coppice.stage", stage, convert);
}

Napi::Value to_js(Napi::Env env, Staged staged) {
  const auto destroy = [](Napi::Env, Staged* held) { delete held; };
  return Napi::External<Staged>::New(env, new Staged(std::move(staged)), destroy);
}

Staged& staged_at(const Napi::Object& object, const char* key) {
  return *as<Napi::External<Staged>>(object.Get(key)).Data();
}

Napi::Value discard_staged(const Napi::Object& arguments) {
  staged_at(arguments, "staged") = {};
  return arguments.Env().Undefined();
}

}  // namespace coppice::binding
