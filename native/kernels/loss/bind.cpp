#include "kernels/loss/bind.h"

#include <algorithm>
#include <cmath>

#include "core/check.h"

namespace coppice::loss {
namespace {

// In the order of RowValues.
constexpr std::string_view kLiveNames[] = {"logprobs", "entropy", "divergence", "meanLogprobs"};
constexpr double kLiveMeanLogprobs = 3;

// These call visit(signal) on each field that is one.
void for_each_signal(Regularizer& regularizer, const auto& visit) {
  visit(regularizer.anchor);
  visit(regularizer.coefficient);
}

void for_each_signal(TokenTerm& term, const auto& visit) {
  for (Signal* signal : {&term.tokens, &term.factor, &term.advantage, &term.weight}) visit(*signal);
  if (term.ratio.denominator) visit(*term.ratio.denominator);
  for (Side* side : {&term.positive, &term.negative}) {
    for (Signal* signal : {&side->parameters[0], &side->parameters[1], &side->low.bound, &side->high.bound}) {
      visit(*signal);
    }
  }
  for (Signal* signal : {&term.entropy, &term.divergence, &term.offset}) visit(*signal);
}

void for_each_signal(SequenceTerm& term, const auto& visit) {
  for (Signal* signal : {&term.anchor, &term.slope, &term.offset, &term.factor}) visit(*signal);
}

// The expressions that the objective depends on, operands first. `has` says whether an input is given.
std::vector<Signal> reachable_signals(const CompiledObjective& compiled, const auto& has) {
  const Expressions& expressions = compiled.expressions;
  std::vector<bool> is_reached(expressions.size());
  const auto reach = [&](Signal signal) {
    if (signal >= 0) is_reached[signal] = true;
  };
  for (CompiledTokenTerm each : compiled.token_terms) {
    for_each_signal(each.term, reach);
    for (Regularizer& regularizer : each.regularizers) for_each_signal(regularizer, reach);
  }
  for (CompiledSequenceTerm each : compiled.sequence_terms) for_each_signal(each.term, reach);
  for (const CompiledMetric& metric : compiled.metrics) reach(metric.signal);
  for (const Signal signal : {compiled.variable, compiled.entropy, compiled.divergence}) reach(signal);

  std::vector<Signal> reached;
  for (auto signal = static_cast<Signal>(expressions.size()) - 1; signal >= 0; --signal) {
    if (!is_reached[signal]) continue;
    reached.push_back(signal);
    const auto& [op, operands, value, name] = expressions[signal];
    if (op == Op::kGiven) {
      reach(operands[has(expressions[operands[0]].name) ? 0 : 1]);
    } else {
      std::ranges::for_each(operands, reach);
    }
  }
  std::ranges::reverse(reached);
  return reached;
}

// A misspelt optional input must not be ignored.
void refuse_unknown_inputs(const CompiledObjective& compiled, const Batch& batch) {
  for (const NamedArray& array : batch.arrays()) {
    const std::string& name = array.name;
    const auto lists_pairs = [&](const CompiledSequenceTerm& each) { return each.pairs == name; };
    if (is_standard_input(name) || compiled.expressions.has_input(name) ||
        std::ranges::any_of(compiled.sequence_terms, lists_pairs) ||
        (compiled.teacher && (compiled.teacher->logits == name || compiled.teacher->contrast == name))) {
      continue;
    }
    throw Error("INVALID_ARGUMENT", "batch: unknown input '" + name + "'; the objective does not read it");
  }
}

// Adds the nodes and inputs that expressions need to an objective, each once.
class SignalBinder {
 public:
  SignalBinder(const Expressions& expressions, Batch& batch, bool from_logits, Objective& objective)
      : expressions_(expressions),
        batch_(batch),
        from_logits_(from_logits),
        objective_(objective),
        nodes_(expressions.size(), -1) {}

  // Recursive: expressions have a bounded depth.
  Signal bind(Signal signal) {
    if (nodes_[signal] < 0) nodes_[signal] = add_nodes(signal);
    return nodes_[signal];
  }

 private:
  Signal add_nodes(Signal signal) {
    const auto& [op, operands, value, name] = expressions_[signal];
    if (op == Op::kConstant) return constant(value);
    if (op == Op::kInput) return named(name);
    if (op == Op::kCount) return constant(count(name));
    if (op == Op::kGiven) return bind(operands[batch_.has(expressions_[operands[0]].name) ? 0 : 1]);
    if (reduces_groups(op)) batch_.group_labels();
    if ((reduces_groups(op) || reduces_batch(op)) && !batch_.totals().is_local) {
      return stored(step_statistic(expressions_.text(signal)));
    }
    Node node{op, {-1, -1, -1}, 0};
    for (int i = 0; i < 3 && operands[i] >= 0; ++i) node.operands[i] = bind(operands[i]);
    // Weights that the batch does not have are a factor of 1, and should not cost a pass over the tokens.
    if (op == Op::kMul && is_one(node.operands[1])) return node.operands[0];
    return add(node);
  }

  Signal named(const std::string& name) {
    if (const auto* live = std::ranges::find(kLiveNames, name);
        from_logits_ && live != std::end(kLiveNames)) {
      return add({Op::kLive, {-1, -1, -1}, static_cast<double>(live - kLiveNames)});
    }
    if (name == "divergence") {
      throw Error(
          "INVALID_ARGUMENT",
          "objective: an exact KL needs the loss from logits or hidden states (logitsLoss or headLoss)");
    }
    if (name == "chosen") {
      std::vector<double> is_chosen(batch_.packing().sequence_count());
      const std::span<const int> pairs = batch_.pairs("pairs");
      for (size_t i = 0; i < pairs.size(); i += 2) is_chosen[pairs[i]] = 1;
      return add_input(batch_.own_input(name, std::move(is_chosen)));
    }
    if (name != "advantages") return add_input(batch_.input(name));
    const Signal given =
        add_input(batch_.input(batch_.has("sequenceAdvantages") ? "sequenceAdvantages" : name));
    return objective_.inputs.back().level == Level::kToken ? given : add({Op::kPerToken, {given, -1, -1}, 0});
  }

  double count(const std::string& name) {
    const Totals& totals = batch_.totals();
    if (name == "tokens") return totals.tokens;
    if (name == "sequences") return totals.sequences;
    const std::string list(cut(name, '_').second);
    // The whole step may list its pairs, though this micro-batch has the default ones.
    if (!batch_.has(list) && !totals.statistics.contains(list)) return totals.sequences / 2;
    if (totals.is_local) return static_cast<double>(batch_.pairs(list).size()) / 2;
    const Statistic& pairs = step_statistic(list);
    require_within("totals.statistics." + list, pairs.by_group ? NAN : pairs.value, 0, DBL_MAX);
    return pairs.value;
  }

  const Statistic& step_statistic(const std::string& key) const {
    const Totals& totals = batch_.totals();
    if (const auto found = totals.statistics.find(key); found != totals.statistics.end())
      return found->second;
    throw Error("INVALID_ARGUMENT",
                "totals: this objective needs " + key.substr(0, 60) + " of the whole step. " + totals.advice);
  }

  Signal stored(const Statistic& statistic) {
    if (!statistic.by_group) {
      require_within("totals.statistics", statistic.value, -DBL_MAX, DBL_MAX);
      return constant(statistic.value);
    }
    std::vector<double> values;
    for (const int label : batch_.group_labels()) {
      const auto found = statistic.by_group->find(label);
      values.push_back(found == statistic.by_group->end() ? NAN : found->second);
    }
    return add_input(batch_.own_input("totals.statistics, by the batch's groups", std::move(values)));
  }

  bool is_one(Signal node) const {
    return objective_.signals[node].op == Op::kConstant && objective_.signals[node].value == 1;
  }

  Signal constant(double value) { return add({Op::kConstant, {-1, -1, -1}, value}); }

  Signal add_input(Input input) {
    objective_.inputs.push_back(std::move(input));
    return add({Op::kInput, {-1, -1, -1}, static_cast<double>(objective_.inputs.size() - 1)});
  }

  Signal add(const Node& node) {
    objective_.signals.push_back(node);
    return static_cast<Signal>(objective_.signals.size() - 1);
  }

  const Expressions& expressions_;
  Batch& batch_;
  bool from_logits_;
  Objective& objective_;
  std::vector<Signal> nodes_;  // by expression; -1 until it is bound
};

double share_of(double part, double whole) { return whole > 0 ? part / whole : 0; }

}  // namespace

BoundObjective::BoundObjective(const CompiledObjective& compiled, Batch& batch, bool from_logits)
    : compiled_(compiled) {
  SignalBinder binder(compiled.expressions, batch, from_logits, objective_);
  const auto bind = [&](Signal& signal) { signal = binder.bind(signal); };
  for (const auto& [source, regularizers] : compiled.token_terms) {
    TokenTerm& term = objective_.token_terms.emplace_back(source);
    term.first_regularizer = static_cast<int>(objective_.regularizers.size());
    term.regularizer_count = static_cast<int>(regularizers.size());
    for (const Regularizer& each : regularizers)
      for_each_signal(objective_.regularizers.emplace_back(each), bind);
    for_each_signal(term, bind);
  }
  for (const auto& [source, pairs] : compiled.sequence_terms) {
    SequenceTerm& term = objective_.sequence_terms.emplace_back(source);
    if (pairs) term.pairs = batch.pairs(*pairs);
    for_each_signal(term, bind);
  }
  if (!compiled.sequence_terms.empty() && batch.has("weights") &&
      batch.input("weights").level == Level::kToken) {
    refuse("weights",
           "one for each of " + show(batch.packing().sequence_count()) +
               " sequences, since the objective scores whole ones",
           "one for each token");
  }
  const auto is_by_token = [](const TokenTerm& term) { return term.ratio.level == RatioLevel::kToken; };
  objective_.local = std::ranges::count(objective_.signals, Op::kLive, &Node::op) == 0 &&
                     objective_.sequence_terms.empty() &&
                     std::ranges::all_of(objective_.token_terms, is_by_token);

  objective_.logprobs = binder.bind(compiled.variable);
  objective_.entropy = binder.bind(compiled.entropy);
  objective_.divergence = binder.bind(compiled.divergence);
  if (from_logits || batch.has("entropy")) {
    metric_signals_.emplace_back("entropy", binder.bind(compiled.entropy_metric));
  }
  for (const auto& [name, signal] : compiled.metrics)
    metric_signals_.emplace_back(name.c_str(), binder.bind(signal));
  refuse_unknown_inputs(compiled, batch);
}

Divergence BoundObjective::divergence() const {
  if (!compiled_.teacher) return {};
  const CompiledTeacher& teacher = *compiled_.teacher;
  return {teacher.forward, static_cast<float>(teacher.extrapolation),
          static_cast<float>(teacher.min_extrapolation)};
}

void BoundObjective::describe(LogitsProblem& problem, const FindLogits& find_logits) const {
  const auto shape = [](const LogitsSource& of) {
    return show(of.rows.rows) + " by " + show(of.vocab_size());
  };
  const auto checked = [&](const std::string& name) {
    const std::optional<LogitsSource> source = find_logits(name);
    if (!source) refuse_missing(name);
    if (shape(*source) == shape(problem.policy)) return *source;
    refuse(name, "the policy's shape, " + shape(problem.policy), shape(*source));
  };
  if (const auto& teacher = compiled_.teacher) {
    problem.teacher = checked(teacher->logits);
    if (teacher->contrast) problem.contrast = checked(*teacher->contrast);
  }
  problem.divergence = divergence();
  problem.wants_mean = std::ranges::any_of(objective_.signals, [](const Node& node) {
    return node.op == Op::kLive && node.value == kLiveMeanLogprobs;
  });
}

Metrics BoundObjective::metrics(const Loss& loss) const {
  Metrics all;
  // A later metric replaces an earlier one of its name.
  const auto set = [&](const char* name, double value) {
    const auto earlier = std::ranges::find(all, std::string_view(name), &Metrics::value_type::first);
    (earlier == all.end() ? all.emplace_back() : *earlier) = {name, value};
  };
  if (!objective_.token_terms.empty()) {
    const TokenTally& sums = loss.token_tallies()[0];
    if (compiled_.reports_ratio) {
      set("clipFraction", share_of(sums.clipped_low + sums.clipped_high, sums.tokens));
      set("clipLowFraction", share_of(sums.clipped_low, sums.tokens));
      set("clipHighFraction", share_of(sums.clipped_high, sums.tokens));
      set("ratio", share_of(sums.ratio, sums.tokens));
      set("approxKl", share_of(sums.approximate_kl, sums.tokens));
      set("effectiveSampleSize", share_of(sums.importance * sums.importance, sums.importance_squared));
    }
    if (compiled_.reports_kl) set("kl", share_of(sums.first_regularizer, sums.tokens));
  }
  if (!objective_.sequence_terms.empty() && objective_.sequence_terms[0].pairs) {
    const PairTally& sums = loss.pair_tallies()[0];
    set("chosenReward", share_of(sums.chosen_reward, sums.pairs));
    set("rejectedReward", share_of(sums.rejected_reward, sums.pairs));
    set("accuracy", share_of(sums.ranked_right, sums.pairs));
  }
  for (const auto& [name, signal] : metric_signals_) set(name, loss.signals().mean(signal));
  return all;
}

std::vector<std::string> inputs_read(const CompiledObjective& compiled,
                                     const std::vector<std::string>& given) {
  const auto has = [&](const std::string& name) { return std::ranges::find(given, name) != given.end(); };
  std::vector<std::string> names;
  for (const Signal signal : reachable_signals(compiled, has)) {
    if (compiled.expressions[signal].op == Op::kInput) names.push_back(compiled.expressions[signal].name);
  }
  return names;
}

Statistics step_statistics(const CompiledObjective& compiled, Batch& whole) {
  Statistics statistics;
  for (const CompiledSequenceTerm& each : compiled.sequence_terms) {
    if (!each.pairs) continue;
    const size_t indices = whole.pairs(*each.pairs).size();
    if (whole.has(*each.pairs)) statistics[*each.pairs].value = static_cast<double>(indices) / 2;
  }
  refuse_unknown_inputs(compiled, whole);

  Objective reductions{};
  SignalBinder binder(compiled.expressions, whole, false, reductions);
  std::vector<Signal> wanted =
      reachable_signals(compiled, [&](const std::string& name) { return whole.has(name); });
  std::erase_if(wanted, [&](Signal signal) {
    const Op op = compiled.expressions[signal].op;
    return !reduces_groups(op) && !reduces_batch(op);
  });
  for (const Signal signal : wanted) binder.bind(signal);

  const Signals values(reductions, whole.packing());
  for (const Signal signal : wanted) {
    Statistic& statistic = statistics[compiled.expressions.text(signal)];
    const Signal node = binder.bind(signal);
    if (reduces_batch(compiled.expressions[signal].op)) {
      statistic.value = values.mean(node);
      continue;
    }
    std::map<int, double>& by_group = statistic.by_group.emplace();
    const std::span<const int> labels = whole.group_labels();
    for (size_t sequence = 0; sequence < labels.size(); ++sequence) {
      // A sequence without tokens holds 0, and must not hide what the rest of its group holds.
      if (double& value = by_group[labels[sequence]]; value == 0) value = values[node].values[sequence];
    }
  }
  return statistics;
}

}  // namespace coppice::loss
