#pragma once

#include "model/layers/builder.h"
#include "model/layers/pass.h"

namespace coppice {

// out = in W^T + bias, and for rows with an adapter + (in down^T) up^T.
class Linear {
 public:
  Linear(const LayerBuilder& builder, const std::string& name, int outputs, int inputs);

  void forward(const ForwardPass& pass, const Rows& in, const Rows& out, Write write) const;
  // Adds to the adapter's gradient, and writes `in_gradient` unless that has null data.
  void backward(const BackwardPass& pass, const Rows& in, const Rows& out_gradient,
                const Rows& in_gradient) const;

 private:
  PackedWeight weight_;
  const float* bias_;  // may be null
  size_t slot_;
  BufferId forward_inner_;  // in down^T
  BufferId backward_inner_;
};

}  // namespace coppice
