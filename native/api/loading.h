// From what a front end has read of a checkpoint to an engine, or to weights that one can take.
// These take a while, and any thread may call them while an engine serves.
#pragma once

#include <functional>
#include <memory>

#include "engine/step_loop.h"
#include "model/checkpoint.h"

namespace coppice::api {

// A model, and where and how it computes.
struct Placement {
  std::shared_ptr<const ModelConfig> config;
  // Each call below makes a backend of its own, since an engine's belongs to the engine's thread.
  std::function<std::unique_ptr<Backend>()> make_backend;
  Numerics numerics = {};
};

struct WeightUpdate {
  StoredTensors stored;
  std::shared_ptr<const ModelConfig> config;  // if one came with the tensors; it must describe the same model
  bool is_partial = false;                    // tensors that are left out keep their values
  std::optional<DType> matrix_dtype;          // to round to; default: as they come
};

std::unique_ptr<StepLoop> load_model(const Placement& placement, const StoredTensors& stored,
                                     EngineOptions options);

// These two refuse values that are not finite.
std::shared_ptr<const Weights> stage_weights(const Placement& placement, const WeightUpdate& update,
                                             const Weights& current);
std::shared_ptr<const Adapter> stage_adapter(const Placement& placement, const WeightSources& stacked);

}  // namespace coppice::api
