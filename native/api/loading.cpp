#include "api/loading.h"

#include <utility>

namespace coppice::api {

std::unique_ptr<StepLoop> load_model(const Placement& placement, const StoredTensors& stored,
                                     EngineOptions options) {
  auto [spec, sources] = match_weights(*placement.config, stored);
  spec.numerics = placement.numerics;
  return std::make_unique<StepLoop>(placement.make_backend(), spec, sources, std::move(options));
}

std::shared_ptr<const Weights> stage_weights(const Placement& placement, const WeightUpdate& update,
                                             const Weights& current) {
  if (update.is_partial && placement.numerics.precision == Precision::kInt8) {
    throw Error("INVALID_ARGUMENT",
                "partial: expected false, since an int8 engine does not keep the weights that it was given");
  }
  if (update.config) require_same_model(update.stored.where, *placement.config, *update.config);
  const ModelConfig& config = update.config ? *update.config : *placement.config;
  auto [spec, sources] = update.is_partial ? match_some_weights(config, update.stored, current.spec)
                                           : match_weights(config, update.stored);
  spec.numerics = placement.numerics;
  const LoadOptions options{
      .matrix_dtype = update.matrix_dtype, .current = &current, .requires_finite = true};
  return std::make_shared<Weights>(load_weights(*placement.make_backend(), spec, sources, options));
}

std::shared_ptr<const Adapter> stage_adapter(const Placement& placement, const WeightSources& stacked) {
  return std::make_shared<Adapter>(load_adapter(*placement.make_backend(), placement.config->spec, stacked));
}

}  // namespace coppice::api
