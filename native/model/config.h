#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/families/family.h"

namespace coppice {

// What a model's head predicts: the next token, or a label for the whole sequence.
enum class HeadKind : uint8_t { kTokens, kLabels };

struct ModelConfig {
  std::string family;
  ModelSpec spec;
  bool is_tied = false;  // as the config has it; the tensors may untie the head
  TensorLayout layout;
  std::vector<int> eos_tokens;
  std::vector<std::string> overrides;  // the fields that win over another, with another value
  std::vector<std::string> labels;     // this and pad_token are a classifier's
  std::optional<int> pad_token;
};

// From config.json and generation_config.json, which may be empty. Refuses, naming the field, any model that
// the decoder would compute differently from transformers.
ModelConfig read_model_config(const ConfigFields& written, const ConfigFields& generation, HeadKind head);

// All of a spec but its heads, by the names that messages and lib/model/config.ts use.
std::vector<JsonEntry> describe_spec(const ModelSpec& spec);

// Throws unless weights of `other` can take the place of those of `loaded`.
void require_same_model(const std::string& where, const ModelConfig& loaded, const ModelConfig& other);

}  // namespace coppice
