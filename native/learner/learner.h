// Logprobs, and the gradient of a loss with respect to a LoRA adapter, for a batch that shares prefixes.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/loss/loss.h"
#include "learner/lora_parameters.h"
#include "learner/tree_pass.h"

namespace coppice::learner {

class Learner {
 public:
  // `offsets` are the packing's. Throws unless the sequences fit them and the model.
  Learner(const PassInputs& inputs, std::span<const int> offsets);

  void score();

  // Leaves the gradients in `parameters`, which the inputs' adapter was made from.
  //
  // `sampled` may be empty, or what the sampler found for each token. That spares a forward pass if a token's
  // gradient depends on other tokens, and all work on branches without a gradient. It is checked bit for bit
  // wherever a token is computed, and dropped if it is wrong.
  const loss::Loss& differentiate(const loss::Objective& objective, std::span<const loss::RowValues> sampled,
                                  LoraParameters& parameters);

  std::span<const loss::RowValues> values() const { return values_; }
  const PassCounts& counts() const { return counts_; }

 private:
  void run(std::span<const Target> targets, const PassGradients* gradients);
  void differentiate_local(const loss::Objective& objective, LoraParameters& parameters);
  void differentiate_known_values(const loss::Objective& objective, LoraParameters& parameters);

  const PassInputs& inputs_;
  std::vector<Target> targets_;
  std::vector<loss::RowValues> values_;
  std::unique_ptr<loss::Loss> loss_;
  PassCounts counts_;
};

}  // namespace coppice::learner
