#include "learner/lora_parameters.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace coppice::learner {
namespace {

constexpr auto kGradients = ParameterStore::Kind::kGradients;

// A slot's down matrices come first, so that together they are the slot's one down matrix. Its up matrices
// follow.
std::vector<ParameterStore::Tensor> list_tensors(std::span<const TrainedModule> modules) {
  std::vector<ParameterStore::Tensor> tensors;
  while (!modules.empty()) {
    size_t count = 1;
    while (count < modules.size() && modules[count].slot == modules.front().slot) ++count;
    for (const TrainedModule& module : modules.first(count))
      tensors.push_back({module.down_name, module.rank, module.inputs});
    for (const TrainedModule& module : modules.first(count))
      tensors.push_back({module.up_name, module.outputs, module.rank});
    modules = modules.subspan(count);
  }
  return tensors;
}

}  // namespace

LoraParameters::LoraParameters(Backend& backend, std::vector<TrainedModule> modules)
    : backend_(backend), modules_(std::move(modules)), store_(backend, list_tensors(modules_)) {
  size_t largest = 0;
  for (const TrainedModule& module : modules_)
    largest = std::max(largest, static_cast<size_t>(module.outputs) * module.rank);
  scratch_ = backend.allocate(sizeof(float) * largest);
}

std::vector<LowRankGradient> LoraParameters::begin_gradients(const Network& network, const Adapter& adapter) {
  const auto require = [](bool holds) {
    if (!holds) throw Error("INVALID_ARGUMENT", "the trained modules do not fit the model and its adapter");
  };
  const std::vector<LoraSlot>& slots = network.lora_slots;
  std::vector<LowRankGradient> gradients(slots.size());
  for (const TrainedModule& module : modules_) {
    const auto slot = std::ranges::find(slots, module.slot, &LoraSlot::name);
    require(slot != slots.end() && module.inputs == slot->inputs && module.first_output >= 0 &&
            module.first_output <= slot->outputs - module.outputs);
    LowRankGradient& gradient = gradients[slot - slots.begin()];
    const Rows down = store_.at(kGradients, module.down_name);
    if (gradient.modules.empty()) gradient.down = down.slice(0, 0);
    require(gradient.down.row(gradient.down.rows) == down.data);
    gradient.down.rows += module.rank;
    gradient.modules.push_back({module.first_output, transposed_up_gradient(module)});
  }
  require(
      std::ranges::equal(gradients, adapter.slots, [](const LowRankGradient& gradient, const LowRank& slot) {
        return gradient.down.rows == slot.down.rows;
      }));
  store_.zero_gradients();
  return gradients;
}

void LoraParameters::finish_gradients() {
  for (const TrainedModule& module : modules_) {
    const Rows transposed = transposed_up_gradient(module);
    const Rows copy{static_cast<float*>(scratch_.get()), transposed.rows, transposed.cols, transposed.stride};
    backend_.gather(transposed, nullptr, copy);
    backend_.training().transpose(copy, module.scale, store_.at(kGradients, module.up_name));
  }
}

// The same memory as [rank, outputs]. The backward product is faster with long rows.
Rows LoraParameters::transposed_up_gradient(const TrainedModule& module) const {
  return {store_.at(kGradients, module.up_name).data, module.rank, module.outputs,
          static_cast<size_t>(module.outputs)};
}

}  // namespace coppice::learner
