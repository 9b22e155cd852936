#pragma once

#include <string_view>
#include <vector>

#include "model/layers/head.h"
#include "model/layers/residual_block.h"
#include "model/layers/rope.h"

namespace coppice {

// The layers that a ModelSpec describes. They borrow their tensors.
struct Network {
  // With a null loader the layers have no tensors, and serve only for what they declare.
  Network(const ModelSpec& spec, WeightLoader* loader);

  // Throws if the model has none of that name.
  const Head& head(std::string_view name) const;

  MemoryPlan memory;
  std::vector<LoraSlot> lora_slots;
  std::vector<int> windows;  // of the attention layers, each once

  Embedding embedding;
  std::vector<Rope> ropes;
  std::vector<ResidualBlock> blocks;
  size_t last_mixing_block = 0;  // see Sublayer::mixes_tokens
  NormLayer final_norm;
  ActivationId saved_output;  // the residual stream after the last block
  std::vector<Head> heads;
};

}  // namespace coppice
