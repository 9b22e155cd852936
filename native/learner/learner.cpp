#include "learner/learner.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/error.h"
#include "kernels/cpu/policy_loss.h"
#include "kernels/loss/token_term.h"

namespace coppice::learner {

Learner::Learner(const Problem& problem, std::span<const int> offsets)
    : problem_(problem), values_(problem.packing.token_count()) {
  const ModelSpec& spec = problem.model.spec;
  const loss::Packing& packing = problem.packing;
  const auto in_vocabulary = [&](int token) { return token >= 0 && token < spec.vocab_size; };
  if (std::ssize(problem.sequences) != packing.sequence_count())
    throw Error("INVALID_ARGUMENT", "the sequences do not fit the offsets");
  for (int sequence = 0; sequence < packing.sequence_count(); ++sequence) {
    const std::span<const int> tokens = problem.sequences[sequence];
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

void Learner::score() { pass(targets_, nullptr, {}); }

const loss::Loss& Learner::differentiate(const loss::Objective& objective,
                                         std::span<const loss::RowValues> expected,
                                         const LoraGradients& gradients, std::span<float> all_gradients) {
  const auto are_as_expected = [&] {
    return std::ranges::equal(values_, expected, [](const loss::RowValues& a, const loss::RowValues& b) {
      return a.logprob == b.logprob && a.entropy == b.entropy;
    });
  };
  if (!expected.empty()) {
    values_.assign(expected.begin(), expected.end());
    pass_with_known_values(objective, gradients);
  }
  if (expected.empty() || !are_as_expected()) {
    std::ranges::fill(all_gradients, 0.0F);
    if (objective.local) {
      loss_ = std::make_unique<loss::Loss>(objective, problem_.packing);
      const loss::Program program = loss_->program();
      const auto slopes = [&](int index, const loss::RowValues& values) {
        return loss::local_slopes(program, {index, problem_.packing.sequences[index]}, values.logprob);
      };
      pass(targets_, slopes, gradients);
      cpu::policy_loss(*loss_, values_, problem_.model.threads);
    } else {
      score();
      pass_with_known_values(objective, gradients);
    }
  }
  finish_gradients(gradients);
  return *loss_;
}

void Learner::pass_with_known_values(const loss::Objective& objective, const LoraGradients& gradients) {
  loss_ = std::make_unique<loss::Loss>(objective, problem_.packing);
  cpu::policy_loss(*loss_, values_, problem_.model.threads);
  const std::span<const loss::Slopes> slopes = loss_->slopes();
  std::vector<Target> sloped;
  std::ranges::copy_if(targets_, std::back_inserter(sloped), [&](const Target& target) {
    const auto [logprob, entropy, divergence] = slopes[target.index];
    return logprob != 0 || entropy != 0 || divergence != 0;
  });
  pass(sloped, [&](int index, const loss::RowValues&) { return slopes[index]; }, gradients);
}

void Learner::pass(std::span<const Target> targets, SlopesOf slopes, const LoraGradients& gradients) {
  if (!targets.empty()) TreePass(problem_, targets, values_, std::move(slopes), gradients).run(counts_);
}

}  // namespace coppice::learner
