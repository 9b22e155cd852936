// Configs, tensors and adapters, as lib/model declares them.
#pragma once

#include <napi.h>

#include <memory>

#include "api/loading.h"
#include "model/peft.h"

namespace coppice::binding {

std::shared_ptr<const ModelConfig> config_at(const Napi::Object& object, const char* key);
api::Placement placement_from(
    const Napi::Object& arguments);                         // { config, precision, kvDtype } and the device
StoredTensors tensors_from(const Napi::Object& arguments);  // { where, tensors }; borrows their data
std::vector<PeftModule> modules_from(const Napi::Object& arguments);  // { modules }; borrows their data

}  // namespace coppice::binding
