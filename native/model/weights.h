#pragma once

#include <optional>

#include "model/network.h"

namespace coppice {

// A model on a device, in one buffer. Matrices keep the checkpoint's precision; vectors are float32.
struct Weights {
  ModelSpec spec;
  Buffer memory;
  size_t bytes;
  Network network;
  TensorsByName by_name;
  bool is_classifier;  // its first head gives labels, and not tokens
};

struct LoadOptions {
  std::optional<DType> matrix_dtype;  // to round to; default: the sources' own
  const Weights* current = nullptr;   // for the sources that keep their values
  bool requires_finite = false;       // of what is read, once it is rounded
};

// When these return, the result is whole, and any backend of the same device may use it.
Weights load_weights(Backend& backend, const ModelSpec& spec, const WeightSources& sources,
                     const LoadOptions& options = {});
// The sources are SLOT.down, [ranks, inputs], and SLOT.up, [outputs, ranks], for any of the LoRA slots.
Adapter load_adapter(Backend& backend, const ModelSpec& spec, const WeightSources& sources);

}  // namespace coppice
