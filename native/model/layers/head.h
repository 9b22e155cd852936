#pragma once

#include "model/layers/embedding.h"

namespace coppice {

// A linear map of the final hidden states: the logits of tokens, a classifier's labels, or a critic's value.
class Head {
 public:
  Head(const LayerBuilder& builder, const HeadSpec& spec, const Embedding& embedding) : name_(spec.name) {
    const Precision precision =
        spec.name == HeadSpec::kTokens ? builder.spec.numerics.precision : Precision::kExact;
    // A tied head has a copy of its own only if it needs other values than the embedding holds.
    const PackedWeight& table = embedding.table();
    const bool table_serves =
        precision == Precision::kExact || (precision == Precision::kBf16 && table.dtype == DType::kBf16);
    weight_ = spec.is_tied && table_serves ? table
                                           : builder.matrix(spec.is_tied ? "embedding" : spec.name, spec.size,
                                                            builder.spec.hidden_size, precision);
    weight_.precision = precision;
  }

  const std::string& name() const { return name_; }
  int size() const { return weight_.rows; }

  void forward(Backend& backend, const Rows& hidden, const Rows& out) const {
    backend.linear(hidden, weight_, nullptr, out, Write::kStore);
  }

  void backward(TrainingOps& training, const Rows& out_gradient, const Rows& hidden_gradient) const {
    training.linear_backward(out_gradient, weight_, hidden_gradient, Write::kStore);
  }

 private:
  std::string name_;
  PackedWeight weight_{};
};

}  // namespace coppice
