// PEFT's LoRA adapters: where a model can have one, which configs are plain LoRA, and how to stack it.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "model/checkpoint.h"

namespace coppice {

// Of one module. A stacked layer has up to three, and the decoder has room for them all.
constexpr int kMaxModuleRank = 256;

// A linear module of the checkpoint: some rows of one of the decoder's stacked layers.
struct LoraSite {
  std::string name;    // as transformers has it, such as "model.layers.0.self_attn.k_proj"
  std::string linear;  // the decoder's, such as "layers.0.qkv"
  int layer;
  int first_row;
  int rows;
  int cols;
  int stack_rows;
};
std::vector<LoraSite> lora_sites(const ModelConfig& config);  // of a model whose tensors have matched

std::string peft_tensor_name(const std::string& module, char kind);  // 'A' is down, and 'B' is up

// Adds scale * up * down to the site's weight.
struct PeftModule {
  LoraSite site;  // its name lacks the model's prefix if the adapter's names do
  double scale;
  TensorSource down;  // [rank, cols]
  TensorSource up;    // [rows, rank]
};

// Whether a regular expression matches the whole text, by the front end's own library. Null if it is invalid.
using PatternMatcher =
    std::function<std::optional<bool>(const std::string& pattern, const std::string& text)>;

// From adapter_config.json and the adapter's tensors, in the order of the sites. Refuses, by name, whatever
// PEFT would compute otherwise. It reads no values.
std::vector<PeftModule> match_adapter(const ModelConfig& model, ConfigFields config,
                                      const StoredTensors& stored, const PatternMatcher& matcher);

// Reads the modules, which come in the order of their sites, and stacks those of each linear layer.
WeightSources stack_adapter(std::span<const PeftModule> modules);

}  // namespace coppice
