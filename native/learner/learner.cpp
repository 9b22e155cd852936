#include "learner/learner.h"

#include <algorithm>
#include <iterator>

#include "core/error.h"

namespace coppice::learner {

Learner::Learner(const PassInputs& inputs, std::span<const int> offsets)
    : inputs_(inputs), values_(inputs.packing.token_count()) {
  const ModelSpec& spec = inputs.weights.spec;
  const loss::Packing& packing = inputs.packing;
  const auto in_vocabulary = [&](int token) { return token >= 0 && token < spec.vocab_size; };
  if (std::ssize(inputs.sequences) != packing.sequence_count())
    throw Error("INVALID_ARGUMENT", "the sequences do not fit the offsets");
  for (int sequence = 0; sequence < packing.sequence_count(); ++sequence) {
    const std::span<const int> tokens = inputs.sequences[sequence];
    const int prompt_length = static_cast<int>(tokens.size()) - (offsets[sequence + 1] - offsets[sequence]);
    if (prompt_length < 1 || std::ssize(tokens) > spec.context_length ||
        !std::ranges::all_of(tokens, in_vocabulary)) {
      throw Error("INVALID_ARGUMENT", "a sequence does not fit the model");
    }
    for (int index = packing.starts[sequence]; index < packing.starts[sequence + 1]; ++index) {
      targets_.push_back({sequence, prompt_length - 1 + packing.rows[index] - offsets[sequence], index});
    }
  }
}

void Learner::score() { run(targets_, nullptr); }

const loss::Loss& Learner::differentiate(const loss::Objective& objective,
                                         std::span<const loss::RowValues> sampled,
                                         LoraParameters& parameters) {
  if (!inputs_.adapter) throw Error("INVALID_ARGUMENT", "a gradient needs an adapter");
  const auto match_sampled = [&] {
    return std::ranges::equal(values_, sampled, [](const loss::RowValues& a, const loss::RowValues& b) {
      return a.logprob == b.logprob && a.entropy == b.entropy;
    });
  };
  if (!sampled.empty()) {
    values_.assign(sampled.begin(), sampled.end());
    differentiate_known_values(objective, parameters);
  }
  if (sampled.empty() || !match_sampled()) {
    if (objective.local) {
      differentiate_local(objective, parameters);
    } else {
      score();
      differentiate_known_values(objective, parameters);
    }
  }
  parameters.finish_gradients();
  return *loss_;
}

// Each token's gradient follows from its own logprob, so one pass finds both.
void Learner::differentiate_local(const loss::Objective& objective, LoraParameters& parameters) {
  loss_ = std::make_unique<loss::Loss>(objective, inputs_.packing);
  const loss::Program program = loss_->program();
  const auto adapter_gradients = parameters.begin_gradients(inputs_.weights.network, *inputs_.adapter);
  const PassGradients gradients{{&program, {}}, adapter_gradients};
  run(targets_, &gradients);
  inputs_.backend.policy_loss(*loss_, values_);
}

// Evaluates the loss from values_, and computes only the tokens that have a gradient.
void Learner::differentiate_known_values(const loss::Objective& objective, LoraParameters& parameters) {
  loss_ = std::make_unique<loss::Loss>(objective, inputs_.packing);
  inputs_.backend.policy_loss(*loss_, values_);
  const auto adapter_gradients = parameters.begin_gradients(inputs_.weights.network, *inputs_.adapter);
  const PassGradients gradients{{nullptr, loss_->gradients()}, adapter_gradients};
  std::vector<Target> with_gradient;
  std::ranges::copy_if(targets_, std::back_inserter(with_gradient), [&](const Target& target) {
    const auto [logprob, entropy, divergence] = gradients.tokens.known[target.index];
    return logprob != 0 || entropy != 0 || divergence != 0;
  });
  run(with_gradient, &gradients);
}

void Learner::run(std::span<const Target> targets, const PassGradients* gradients) {
  if (!targets.empty()) TreePass(inputs_, targets, values_, gradients).run(counts_);
}

}  // namespace coppice::learner
