#include "model/layers/residual_block.h"

#include <utility>

namespace coppice {

ResidualBlock::ResidualBlock(const LayerBuilder& builder, const std::string& name, bool has_output_norm,
                             std::unique_ptr<Sublayer> sublayer)
    : sublayer_(std::move(sublayer)),
      input_norm_(builder, name + "Norm", builder.spec.hidden_size),
      saved_input_(builder.memory.save(builder.spec.hidden_size)),
      normed_(builder.memory.backward.add("normed", builder.spec.hidden_size)),
      normed_gradient_(builder.memory.backward.add("normed gradient", builder.spec.hidden_size)) {
  if (!has_output_norm) return;
  const int width = builder.spec.hidden_size;
  output_norm_ = {{builder, name + "OutNorm", width},
                  builder.memory.save(width),
                  builder.memory.backward.add("output gradient", width)};
}

Rows ResidualBlock::compute_features(const ForwardPass& pass, const Rows& residual,
                                     const Rows& scratch) const {
  pass.save(saved_input_, residual);
  input_norm_.forward(pass.backend, residual, scratch);
  return sublayer_->compute_features(pass, scratch);
}

void ResidualBlock::add_output(const ForwardPass& pass, const Rows& features, const Rows& residual,
                               const Rows& scratch) const {
  if (!output_norm_) return sublayer_->project(pass, features, residual, Write::kAdd);
  sublayer_->project(pass, features, scratch, Write::kStore);
  pass.save(output_norm_->saved_input, scratch);
  output_norm_->norm.forward(pass.backend, scratch, residual, Write::kAdd);
}

void ResidualBlock::backward(const BackwardPass& pass, const Rows& residual_gradient,
                             bool wants_input_gradient) const {
  const Rows input = pass.saved.at(saved_input_);
  const Rows normed = pass.buffers.at(normed_, input.rows);
  const Rows normed_gradient = wants_input_gradient ? pass.buffers.at(normed_gradient_, input.rows) : Rows{};

  Rows output_gradient = residual_gradient;
  if (output_norm_) {
    const Rows output = pass.saved.at(output_norm_->saved_input);
    output_gradient = pass.buffers.at(output_norm_->input_gradient, input.rows);
    output_norm_->norm.backward(pass.training, output, residual_gradient, output_gradient);
  }
  input_norm_.forward(pass.backend, input, normed);
  sublayer_->backward(pass, normed, output_gradient, normed_gradient);
  if (wants_input_gradient)
    input_norm_.backward(pass.training, input, normed_gradient, residual_gradient, Write::kAdd);
}

}  // namespace coppice
