#pragma once

#include <memory>
#include <optional>

#include "model/layers/norm.h"
#include "model/layers/sublayer.h"

namespace coppice {

// x += sublayer(norm(x)), or with an output norm x += norm(sublayer(norm(x))).
class ResidualBlock {
 public:
  // Its norms are NAME + "Norm" and NAME + "OutNorm".
  ResidualBlock(const LayerBuilder& builder, const std::string& name, bool has_output_norm,
                std::unique_ptr<Sublayer> sublayer);

  const Sublayer& sublayer() const { return *sublayer_; }

  // The forward pass, in Sublayer's two halves. `scratch` has the shape of `residual`.
  Rows compute_features(const ForwardPass& pass, const Rows& residual, const Rows& scratch) const;
  void add_output(const ForwardPass& pass, const Rows& features, const Rows& residual,
                  const Rows& scratch) const;

  // Turns the gradient of the block's output into that of its input, or just reads it if nothing below the
  // block is trained.
  void backward(const BackwardPass& pass, const Rows& residual_gradient, bool wants_input_gradient) const;

 private:
  struct OutputNorm {
    NormLayer norm;
    ActivationId saved_input;
    BufferId input_gradient;
  };

  std::unique_ptr<Sublayer> sublayer_;
  NormLayer input_norm_;
  std::optional<OutputNorm> output_norm_;
  ActivationId saved_input_;
  BufferId normed_;
  BufferId normed_gradient_;
};

}  // namespace coppice
