// LoRA: the output of a linear layer gains up * (down * input).
#pragma once

#include <string>
#include <vector>

#include "core/memory.h"
#include "kernels/layers.h"

namespace coppice {

// A linear layer that an adapter may change. Each Linear adds one as it is built.
struct LoraSlot {
  std::string name;  // such as "layers.3.qkv"
  int outputs;
  int inputs;
};

// Both have null data in a slot that the adapter leaves alone.
struct LowRank {
  PackedWeight down;
  PackedWeight up;  // with the adapter's scale multiplied in
};

struct Adapter {
  static constexpr int kMaxRank = 768;  // of the modules of one stacked layer together

  Buffer memory;
  std::vector<LowRank> slots;  // like Network::lora_slots
};

// Consecutive rows with the same adapter.
struct AdapterRun {
  const Adapter* adapter;
  int first;
  int count;
};

// Where the backward pass adds the gradient of one LowRank, on the device.
struct LowRankGradient {
  // One module of the checkpoint, which has some of the ranks and some of the outputs.
  struct Module {
    int first_output;
    Rows up_transposed;  // [rank, outputs], without the adapter's scale
  };

  Rows down{};                  // [ranks, inputs]
  std::vector<Module> modules;  // in the order of their ranks
};

}  // namespace coppice
