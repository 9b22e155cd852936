// Weights and adapters are read and packed off the engine's thread, which goes on serving meanwhile.
#pragma once

#include <napi.h>

#include <memory>

#include "model/weights.h"

namespace coppice::binding {

// One of the two. JavaScript holds it, and empties it rather than wait for the collector.
struct Staged {
  std::shared_ptr<const Weights> weights;
  std::shared_ptr<const Adapter> adapter;
};

// Returns the promise of a Staged. An adapter is copied at once; tensors are borrowed until it settles.
Napi::Value start_staging(const Napi::Object& arguments, std::shared_ptr<const Weights> current);
Napi::Value to_js(Napi::Env env, Staged staged);
Staged& staged_at(const Napi::Object& object, const char* key);
Napi::Value discard_staged(const Napi::Object& arguments);

}  // namespace coppice::binding
