#pragma once

#include "model/layers/builder.h"

namespace coppice {

// The model's kind of norm, over each run of `width` columns: a whole row, or one head.
class NormLayer {
 public:
  NormLayer(const LayerBuilder& builder, const std::string& name, int width)
      : norm_{builder.spec.norm.kind, builder.spec.norm.epsilon, width,
              builder.vector(name + ".weight", width, builder.spec.norm.weight_offset),
              builder.optional_vector(name + ".bias", width)} {}

  // `out` may be `in`.
  void forward(Backend& backend, const Rows& in, const Rows& out, Write write = Write::kStore) const {
    backend.norm(norm_, in, nullptr, out, write);
  }

  // Of the rows of `in` that the device array `rows` lists.
  void forward_rows(Backend& backend, const Rows& in, const int* rows, const Rows& out) const {
    backend.norm(norm_, in, rows, out, Write::kStore);
  }

  // `in_gradient` may be `out_gradient`.
  void backward(TrainingOps& training, const Rows& in, const Rows& out_gradient, const Rows& in_gradient,
                Write write = Write::kStore) const {
    training.norm_backward(norm_, in, out_gradient, in_gradient, write);
  }

 private:
  Norm norm_;
};

}  // namespace coppice
