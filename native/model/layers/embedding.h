#pragma once

#include "model/layers/builder.h"

namespace coppice {

// From token ids, and learned positions if the model has them, to the residual stream. It is frozen and
// nothing lies below it, so it has no backward pass.
class Embedding {
 public:
  explicit Embedding(const LayerBuilder& builder)
      : tokens_(builder.matrix("embedding", builder.spec.vocab_size, builder.spec.hidden_size)),
        scale_(builder.spec.embedding_scale) {
    const ModelSpec& spec = builder.spec;
    if (spec.has_learned_positions)
      positions_ = builder.matrix("positions", spec.context_length, spec.hidden_size);
  }

  // `tokens` and `positions` are device arrays.
  void forward(Backend& backend, const int* tokens, const int* positions, const Rows& out) const {
    backend.embed(tokens_, tokens, scale_, out, Write::kStore);
    if (positions_.data) backend.embed(positions_, positions, 1, out, Write::kAdd);
  }

  const PackedWeight& table() const { return tokens_; }

 private:
  PackedWeight tokens_;
  float scale_;
  PackedWeight positions_{};
};

}  // namespace coppice
