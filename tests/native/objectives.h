// Objectives put together by hand, as lib/kernels/loss would compile them.
#pragma once

#include <span>
#include <vector>

#include "data.h"
#include "kernels/loss/objective.h"

namespace coppice::test {

// Minus `factor` times the sum of logprob + 0.3 entropy - 0.5 KL, all from the logits.
loss::Objective mixed_objective(double factor, bool local);

// An entry for each token, with ratios on both sides of every bound.
struct PolicyBatch {
  PolicyBatch(Random& random, size_t tokens);
  PolicyBatch slice(size_t first, size_t count) const;

  std::vector<float> logprobs;
  std::vector<float> old_logprobs;
  std::vector<float> advantages;
};

// The sum of PPO's surrogate, clipped at 0.8 and 1.2, and 0.1 times the k3 estimate of the KL to the old
// policy. With `from_logits`, also -0.01 times the entropy. Borrows the batch.
loss::Objective clipped_objective(const PolicyBatch& batch, bool by_sequence, bool from_logits);

// To the above: DPO with a beta of 0.05 against the old policy. Borrows the pairs.
void add_preference(loss::Objective& objective, std::span<const int> pairs);

}  // namespace coppice::test
