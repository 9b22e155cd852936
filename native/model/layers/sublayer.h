#pragma once

#include "model/layers/pass.h"

namespace coppice {

// The function inside a ResidualBlock, from hidden states to hidden states. Attention and the MLP are the
// two kinds. Another, such as routed experts or linear attention, is a spec in spec.h, a subclass, and a line
// in Network's constructor.
class Sublayer {
 public:
  virtual ~Sublayer() = default;

  // Whether a row depends on earlier tokens. After the last that does, rows without logits are dropped.
  virtual bool mixes_tokens() const = 0;
  virtual int feature_size() const = 0;

  // The forward pass is project(compute_features(in)). The features lie in a buffer of the pass, and
  // project() treats each row alone, so that the decoder may drop rows between the two.
  virtual Rows compute_features(const ForwardPass& pass, const Rows& in) const = 0;
  virtual void project(const ForwardPass& pass, const Rows& features, const Rows& out, Write write) const = 0;

  // Adds to the adapter's gradient, and writes `in_gradient` unless that has null data.
  virtual void backward(const BackwardPass& pass, const Rows& in, const Rows& out_gradient,
                        const Rows& in_gradient) const = 0;
};

}  // namespace coppice
