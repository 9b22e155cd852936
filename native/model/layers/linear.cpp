#include "model/layers/linear.h"

namespace coppice {

Linear::Linear(const LayerBuilder& builder, const std::string& name, int outputs, int inputs)
    : weight_(builder.matrix(name + ".weight", outputs, inputs, builder.spec.numerics.precision)),
      bias_(builder.optional_vector(name + ".bias", outputs)),
      slot_(builder.lora_slots.size()),
      forward_inner_(builder.memory.forward.add("low rank", Adapter::kMaxRank)),
      backward_inner_(builder.memory.backward.add("low rank", Adapter::kMaxRank)) {
  builder.lora_slots.push_back({name, outputs, inputs});
}

void Linear::forward(const ForwardPass& pass, const Rows& in, const Rows& out, Write write) const {
  pass.backend.linear(in, weight_, bias_, out, write);
  for (const auto& [adapter, first, count] : pass.adapter_runs) {
    const auto& [down, up] = adapter->slots[slot_];
    if (!down.data) continue;
    const Rows inner = pass.buffers.at({forward_inner_.index, down.rows}, count);
    pass.backend.linear(in.slice(first, count), down, nullptr, inner, Write::kStore);
    pass.backend.linear(inner, up, nullptr, out.slice(first, count), Write::kAdd);
  }
}

void Linear::backward(const BackwardPass& pass, const Rows& in, const Rows& out_gradient,
                      const Rows& in_gradient) const {
  TrainingOps& training = pass.training;
  if (in_gradient.data) training.linear_backward(out_gradient, weight_, in_gradient, Write::kStore);
  const auto& [down, up] = pass.adapter.slots[slot_];
  if (!down.data) return;

  const LowRankGradient& gradient = pass.adapter_gradients[slot_];
  const Rows inner = pass.buffers.at({backward_inner_.index, down.rows}, in.rows);
  pass.backend.linear(in, down, nullptr, inner, Write::kStore);
  int first_rank = 0;
  for (const auto& [first_output, up_transposed] : gradient.modules) {
    training.add_outer_products(inner.columns(first_rank, up_transposed.rows),
                                out_gradient.columns(first_output, up_transposed.cols), up_transposed);
    first_rank += up_transposed.rows;
  }

  const Rows& inner_gradient = inner;
  training.linear_backward(out_gradient, up, inner_gradient, Write::kStore);
  training.add_outer_products(inner_gradient, in, gradient.down);
  if (in_gradient.data) training.linear_backward(inner_gradient, down, in_gradient, Write::kAdd);
}

}  // namespace coppice
