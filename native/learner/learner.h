// Logprobs, and the gradient of a loss with respect to a LoRA adapter, for a batch that shares prefixes.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/loss/loss.h"
#include "learner/tree_pass.h"

namespace coppice::learner {

class Learner {
 public:
  // `offsets` are the packing's. Throws unless the sequences fit them and the model.
  Learner(const Problem& problem, std::span<const int> offsets);

  void score();

  // `gradients` begin as zeros. `expected` may be empty, or what the sampler found for each token. That
  // spares a forward pass if the slopes depend on other tokens, and all work on branches without any. It is
  // checked bit for bit wherever a token is computed, and dropped if it is wrong.
  const loss::Loss& differentiate(const loss::Objective& objective, std::span<const loss::RowValues> expected,
                                  const LoraGradients& gradients, std::span<float> all_gradients);

  std::span<const loss::RowValues> values() const { return values_; }
  const PassCounts& counts() const { return counts_; }

 private:
  void pass(std::span<const Target> targets, SlopesOf slopes, const LoraGradients& gradients);
  void pass_with_known_values(const loss::Objective& objective, const LoraGradients& gradients);

  const Problem& problem_;
  std::vector<Target> targets_;
  std::vector<loss::RowValues> values_;
  std::unique_ptr<loss::Loss> loss_;
  PassCounts counts_;
};

}  // namespace coppice::learner
