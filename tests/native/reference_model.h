#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "model/spec.h"
#include "model/tensor_source.h"

namespace coppice::test {

// A decoder with RMS norms, RoPE and a tied head, in float64, written from the formulas one token at a time.
class ReferenceModel {
 public:
  struct Score {
    double logprob;
    double entropy;
  };

  ReferenceModel(ModelSpec spec, const WeightSources& weights, const WeightSources& adapter);

  std::vector<double>& tensor(const std::string& name) { return tensors_.at(name); }
  // Of every token but the first.
  std::vector<Score> score(std::span<const int> tokens, double temperature) const;

 private:
  using Vector = std::vector<double>;

  Vector multiply(const std::string& name, const Vector& in) const;
  Vector linear(const std::string& name, const Vector& in) const;
  Vector norm(const std::string& name, Vector in) const;
  // Adds the token's [keys | values] to `history`.
  Vector attend(const std::string& prefix, const AttentionSpec& spec, const Vector& in,
                std::vector<Vector>& history) const;
  Vector mlp(const std::string& prefix, const MlpSpec& spec, const Vector& in) const;

  ModelSpec spec_;
  std::map<std::string, Vector> tensors_;
};

}  // namespace coppice::test
