#include "model/network.h"

#include <algorithm>

#include "core/error.h"
#include "model/layers/attention.h"
#include "model/layers/mlp.h"

namespace coppice {

Network::Network(const ModelSpec& spec, WeightLoader* loader)
    : embedding({spec, loader, memory, lora_slots}),
      final_norm({spec, loader, memory, lora_slots}, "finalNorm", spec.hidden_size),
      saved_output(memory.save(spec.hidden_size)) {
  if (spec.layers.empty() || spec.heads.empty())
    throw Error("INVALID_MODEL", "a model needs a layer and a head");
  const LayerBuilder builder{spec, loader, memory, lora_slots};
  for (int table = 0; table < std::ssize(spec.rope_tables); ++table) ropes.emplace_back(builder, table);
  // The size of a saved row decides the learner's micro-batches, and so how its gradients are rounded. It
  // counts one table of rotations even in a model without, so that saved runs resume to the same bits.
  if (ropes.empty()) memory.save(spec.kv_shape().head_dim);

  for (int index = 0; index < spec.layer_count(); ++index) {
    const auto& [attention, mlp, has_output_norms] = spec.layers[index];
    const std::string prefix = "layers." + std::to_string(index) + ".";
    const Rope* rope =
        attention.rope_table == AttentionSpec::kNoRope ? nullptr : &ropes.at(attention.rope_table);
    blocks.emplace_back(builder, prefix + "attention", has_output_norms,
                        make_attention(builder, prefix, attention, index, rope));
    blocks.emplace_back(builder, prefix + "mlp", has_output_norms, make_mlp(builder, prefix, mlp));
    if (std::ranges::count(windows, attention.window) == 0) windows.push_back(attention.window);
  }
  for (size_t index = 0; index < blocks.size(); ++index) {
    if (blocks[index].sublayer().mixes_tokens()) last_mixing_block = index;
  }
  for (const HeadSpec& head : spec.heads) heads.emplace_back(builder, head, embedding);
}

const Head& Network::head(std::string_view name) const {
  const auto found = std::ranges::find(heads, name, &Head::name);
  if (found == heads.end()) throw Error("INVALID_ARGUMENT", "the model has the wrong kind of head");
  return *found;
}

}  // namespace coppice
