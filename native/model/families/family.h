// How a family of models spells its config fields and its tensor names. Each has a file in this folder.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/config_fields.h"
#include "model/spec.h"

namespace coppice {

// The modules of a layer, as model/spec.h lists them.
enum class Part : uint8_t {
  kAttentionNorm,
  kQkv,
  kQueryNorm,
  kKeyNorm,
  kAttentionOut,
  kAttentionOutNorm,
  kMlpNorm,
  kMlpIn,
  kMlpOut,
  kMlpOutNorm,
};

// The checkpoint's modules that make up one of the decoder's, stacked in this order.
struct ModuleNames {
  Part part;
  std::vector<std::string> names;
  bool has_bias = false;

  bool operator==(const ModuleNames&) const = default;
};

struct TensorLayout {
  std::string prefix;  // before every name but the head's, unless the model was saved without its head
  std::string embedding;
  std::string positions;  // if they are learned
  std::string layers;     // layer N is under `layers`.N
  std::vector<ModuleNames> layer;
  std::string final_norm;
  bool has_final_bias = false;
  bool is_transposed = false;        // linear layers are stored as [inputs, outputs]
  std::vector<std::string> buffers;  // how the names of saved constants end, which the decoder derives itself

  bool operator==(const TensorLayout&) const = default;
};

// A switch that the decoder implements only at these values.
struct AllowedValues {
  const char* field;
  std::vector<JsonValue> values;
};

struct FieldAlias {
  const char* alias;  // wins over the field
  const char* field;
};

struct Family {
  const char* model_type;
  std::vector<const char*> architectures;
  const char* classifier;           // the architecture with a head for labels in place of that for tokens
  std::vector<JsonEntry> defaults;  // what transformers assumes for an absent field
  std::vector<FieldAlias> aliases;
  std::vector<AllowedValues> only;
  ModelSpec (*spec)(const ConfigFields&);  // all but its heads
  TensorLayout (*layout)(const ConfigFields&);
};

namespace families {

Family gemma3();
Family gpt2();
Family llama();
Family qwen2();
Family qwen3();

int read_layer_count(const ConfigFields& config, const char* field);

// Whether each layer has the sliding window: by `layer_types`, or else all but every
// `sliding_window_pattern`th.
std::vector<bool> read_sliding_layers(const ConfigFields& config, int layer_count);

// For a family without sliding windows. One is harmless if no layer uses it, or the whole context fits in it.
// `has_windowed_layers` is given where `use_sliding_window` turns it on.
void require_full_attention(const ConfigFields& config, int context_length,
                            std::optional<bool> has_windowed_layers = {});

// Llama's fields, which most families share. The layers all use RoPE table 0, and the caller adds the tables.
ModelSpec llama_sizes(const ConfigFields& config);
ModelSpec llama_spec(const ConfigFields& config);  // with that table

struct LlamaVariant {
  bool qkv_bias = false;
  bool out_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;
  const char* mlp_norm = "post_attention_layernorm";
};
TensorLayout llama_layout(const LlamaVariant& variant);

}  // namespace families
}  // namespace coppice
