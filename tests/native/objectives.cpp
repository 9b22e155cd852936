#include "objectives.h"

namespace coppice::test {
namespace {

using loss::Op;

loss::Signal add_node(loss::Objective& objective, Op op, double value) {
  objective.signals.push_back({op, {-1, -1, -1}, value});
  return static_cast<int>(objective.signals.size()) - 1;
}

// Signal 0 is the constant 0, which is what a zeroed term points at.
loss::Objective blank_objective(bool from_logits) {
  loss::Objective objective{};
  add_node(objective, Op::kConstant, 0);
  if (from_logits) {
    objective.logprobs = add_node(objective, Op::kLive, 0);
    objective.entropy = add_node(objective, Op::kLive, 1);
    objective.divergence = add_node(objective, Op::kLive, 2);
  }
  return objective;
}

}  // namespace

loss::Objective mixed_objective(double factor, bool local) {
  loss::Objective objective = blank_objective(true);
  objective.local = local;
  loss::TokenTerm term{};
  term.tokens = term.advantage = term.weight = add_node(objective, Op::kConstant, 1);
  term.factor = add_node(objective, Op::kConstant, factor);
  term.positive.shape = loss::Shape::kLog;
  term.entropy = add_node(objective, Op::kConstant, 0.3);
  term.divergence = add_node(objective, Op::kConstant, 0.5);
  objective.token_terms.push_back(term);
  return objective;
}

PolicyBatch::PolicyBatch(Random& random, size_t tokens)
    : logprobs(normals(random, tokens, 0.3F)), old_logprobs(tokens, -7), advantages(normals(random, tokens)) {
  for (float& logprob : logprobs) logprob -= 7;
}

PolicyBatch PolicyBatch::slice(size_t first, size_t count) const {
  PolicyBatch part = *this;
  for (std::vector<float>* values : {&part.logprobs, &part.old_logprobs, &part.advantages}) {
    values->erase(values->begin(), values->begin() + static_cast<ptrdiff_t>(first));
    values->resize(count);
  }
  return part;
}

loss::Objective clipped_objective(const PolicyBatch& batch, bool by_sequence, bool from_logits) {
  loss::Objective objective = blank_objective(from_logits);
  const auto constant = [&](double value) { return add_node(objective, Op::kConstant, value); };
  const auto input = [&](const char* name, std::span<const float> values) {
    objective.inputs.push_back({name, loss::Level::kToken, false, values, {}});
    return add_node(objective, Op::kInput, static_cast<double>(objective.inputs.size() - 1));
  };
  if (!from_logits) objective.logprobs = input("logprobs", batch.logprobs);
  const loss::Signal old = input("oldLogprobs", batch.old_logprobs);
  objective.local = !by_sequence;
  objective.regularizers.push_back(
      {loss::Estimator::kK3, old, constant(0.1), kInf, kInf, kInf, false, false});

  loss::TokenTerm term{};
  term.tokens = term.factor = term.weight = constant(1);
  term.advantage = input("advantages", batch.advantages);
  term.ratio = {old, by_sequence ? loss::RatioLevel::kSequenceMean : loss::RatioLevel::kToken, by_sequence,
                -20, 20};
  term.positive.shape = term.negative.shape = loss::Shape::kRatio;
  term.positive.high = {loss::Action::kZero, constant(1.2), 0};
  term.negative.low = {loss::Action::kZero, constant(0.8), 0};
  term.regularizer_count = 1;
  if (from_logits) term.entropy = constant(0.01);
  objective.token_terms.push_back(term);
  return objective;
}

void add_preference(loss::Objective& objective, std::span<const int> pairs) {
  loss::SequenceTerm term{};
  term.anchor = objective.regularizers.at(0).anchor;
  term.slope = add_node(objective, Op::kConstant, 0.05);
  term.factor = add_node(objective, Op::kConstant, 1);
  term.link = loss::Link::kLogistic;
  term.pairs = pairs;
  term.chosen = 1;
  term.rejected = -1;
  objective.sequence_terms.push_back(term);
}

}  // namespace coppice::test
