#include "model/layers/mlp.h"

#include "model/layers/linear.h"

namespace coppice {
namespace {

// out(activation(in(x)))
class MlpLayer final : public Sublayer {
 public:
  MlpLayer(const LayerBuilder& builder, const std::string& prefix, const MlpSpec& spec)
      : spec_(spec),
        in_(builder, prefix + "mlpIn", spec.in_size(), builder.spec.hidden_size),
        out_(builder, prefix + "mlpOut", builder.spec.hidden_size, spec.size),
        hidden_(builder.memory.forward.add("mlp hidden", spec.in_size())),
        activated_(builder.memory.forward.add("mlp activated", spec.size)),
        saved_hidden_(builder.memory.save(spec.in_size())),
        recomputed_(builder.memory.backward.add("mlp activated", spec.size)),
        activated_gradient_(builder.memory.backward.add("mlp activated gradient", spec.size)) {}

  bool mixes_tokens() const override { return false; }
  int feature_size() const override { return spec_.size; }

  Rows compute_features(const ForwardPass& pass, const Rows& in) const override {
    const Rows hidden = pass.buffers.at(hidden_, in.rows);
    const Rows activated = pass.buffers.at(activated_, in.rows);
    in_.forward(pass, in, hidden, Write::kStore);
    pass.save(saved_hidden_, hidden);
    pass.backend.activation(spec_.activation, hidden, activated);
    return activated;
  }

  void project(const ForwardPass& pass, const Rows& features, const Rows& out, Write write) const override {
    out_.forward(pass, features, out, write);
  }

  void backward(const BackwardPass& pass, const Rows& in, const Rows& out_gradient,
                const Rows& in_gradient) const override {
    const Rows hidden = pass.saved.at(saved_hidden_);
    const Rows activated = pass.buffers.at(recomputed_, in.rows);
    const Rows activated_gradient = pass.buffers.at(activated_gradient_, in.rows);
    pass.backend.activation(spec_.activation, hidden, activated);
    out_.backward(pass, activated, out_gradient, activated_gradient);
    const Rows& hidden_gradient = hidden;
    pass.training.activation_backward(spec_.activation, hidden, activated_gradient, hidden_gradient);
    in_.backward(pass, in, hidden_gradient, in_gradient);
  }

 private:
  MlpSpec spec_;
  Linear in_;
  Linear out_;
  BufferId hidden_;  // before the activation
  BufferId activated_;
  ActivationId saved_hidden_;
  BufferId recomputed_;  // the activation, in the backward pass
  BufferId activated_gradient_;
};

}  // namespace

std::unique_ptr<Sublayer> make_mlp(const LayerBuilder& builder, const std::string& prefix,
                                   const MlpSpec& spec) {
  return std::make_unique<MlpLayer>(builder, prefix, spec);
}

}  // namespace coppice
