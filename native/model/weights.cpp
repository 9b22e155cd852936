#include "model/weights.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace coppice {
namespace {

// Calls load(loader) twice: without memory, to check shapes and add up sizes, and then to fill `memory`.
template <class Load>
auto load_into(Buffer& memory, Backend& backend, const WeightSources& sources,
               const WeightLoader::Options& options, const Load& load) {
  WeightLoader sizer(backend, sources, options, nullptr);
  load(sizer);
  memory = backend.allocate(std::max<size_t>(sizer.used_bytes(), 1));
  WeightLoader loader(backend, sources, options, memory.get());
  auto result = load(loader);
  std::byte first{};
  backend.download(memory.get(), {&first, 1});  // waits for the queue
  return result;
}

LowRank load_low_rank(WeightLoader& loader, const WeightSources& sources, const LoraSlot& slot) {
  const auto up = sources.find(slot.name + ".up");
  if (up == sources.end() || up->second.empty()) return {};
  const int rank = up->second.front().cols;
  if (rank < 1 || rank > Adapter::kMaxRank) {
    throw Error("INVALID_MODEL", slot.name + ": expected a rank from 1 to " +
                                     std::to_string(Adapter::kMaxRank) + ", got " + std::to_string(rank));
  }
  return {loader.matrix(slot.name + ".down", rank, slot.inputs, Precision::kExact),
          loader.matrix(slot.name + ".up", slot.outputs, rank, Precision::kExact)};
}

}  // namespace

Weights load_weights(Backend& backend, const ModelSpec& spec, const WeightSources& sources,
                     const LoadOptions& options) {
  const TensorsByName* current = options.current ? &options.current->by_name : nullptr;
  Buffer memory;
  Weights weights =
      load_into(memory, backend, sources, {options.matrix_dtype, current, options.requires_finite},
                [&](WeightLoader& loader) {
                  Network network(spec, &loader);
                  return Weights{spec,
                                 {},
                                 loader.used_bytes(),
                                 std::move(network),
                                 loader.take_tensors(),
                                 spec.heads.front().name == HeadSpec::kLabels};
                });
  weights.memory = std::move(memory);
  return weights;
}

Adapter load_adapter(Backend& backend, const ModelSpec& spec, const WeightSources& sources) {
  const std::vector<LoraSlot> slots = Network(spec, nullptr).lora_slots;
  Adapter adapter;
  adapter.slots = load_into(adapter.memory, backend, sources, {{}, nullptr, true}, [&](WeightLoader& loader) {
    std::vector<LowRank> loaded;
    loaded.reserve(slots.size());
    for (const LoraSlot& slot : slots) loaded.push_back(load_low_rank(loader, sources, slot));
    return loaded;
  });
  return adapter;
}

}  // namespace coppice
