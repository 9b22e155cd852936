// The engine's arguments and results, as lib/engine/native.ts declares them.
#pragma once

#include <napi.h>

#include "engine/step_loop.h"

namespace coppice::binding {

EngineOptions options_from(const Napi::Object& arguments);
Request request_from(const Napi::Object& arguments);

Napi::Value to_js(Napi::Env env, const Event& event);
Napi::Value to_js(Napi::Env env, const EngineStats& stats);

}  // namespace coppice::binding
