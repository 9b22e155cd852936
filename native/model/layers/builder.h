#pragma once

#include <string>
#include <vector>

#include "model/adapter.h"
#include "model/buffers.h"
#include "model/spec.h"
#include "model/weight_loader.h"

namespace coppice {

// What a layer's constructor takes its tensors from, and declares its memory and LoRA slots to.
struct LayerBuilder {
  const ModelSpec& spec;
  WeightLoader* loader;  // null to build the layers for their declarations alone
  MemoryPlan& memory;
  std::vector<LoraSlot>& lora_slots;

  PackedWeight matrix(const std::string& name, int rows, int cols,
                      Precision precision = Precision::kExact) const {
    return loader ? loader->matrix(name, rows, cols, precision)
                  : PackedWeight{nullptr, DType::kF32, rows, cols};
  }

  const float* vector(const std::string& name, int size, float offset = 0) const {
    return loader ? loader->vector(name, size, offset) : nullptr;
  }

  // Null if the checkpoint has none.
  const float* optional_vector(const std::string& name, int size) const {
    return loader && loader->has(name) ? vector(name, size) : nullptr;
  }
};

}  // namespace coppice
