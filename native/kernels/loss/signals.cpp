#include "kernels/loss/signals.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <functional>
#include <numeric>
#include <string>

#include "core/error.h"
#include "core/philox.h"

namespace coppice::loss {
namespace {

constexpr float RowValues::* kLiveFields[] = {&RowValues::logprob, &RowValues::entropy,
                                              &RowValues::divergence, &RowValues::mean_logprob};

// Rank 0 is the largest. Reorders `values`.
double nth_largest(std::vector<double>& values, size_t rank) {
  const auto nth = values.begin() + static_cast<ptrdiff_t>(rank);
  std::ranges::nth_element(values, nth, std::greater());
  return *nth;
}

// Interpolates between neighbours, as NumPy and torch do by default.
double quantile(std::vector<double>& values, double share) {
  const double rank = (1 - std::clamp(share, 0.0, 1.0)) * static_cast<double>(values.size() - 1);
  const double upper = nth_largest(values, static_cast<size_t>(std::floor(rank)));
  const double lower = nth_largest(values, static_cast<size_t>(std::ceil(rank)));
  return std::lerp(upper, lower, rank - std::floor(rank));
}

}  // namespace

Signals::Signals(const Objective& objective, const Packing& packing)
    : objective_(objective), packing_(packing), columns_(objective.signals.size()) {
  for (const Node& node : objective.signals) {
    const auto is_live = [&](Signal operand) { return operand >= 0 && is_live_.at(operand); };
    is_live_.push_back(node.op == Op::kLive || std::ranges::any_of(node.operands, is_live));
    if (!is_live_.back()) columns_[is_live_.size() - 1] = evaluate(node, {});
  }
}

void Signals::complete(std::span<const RowValues> live) {
  for (size_t signal = 0; signal < columns_.size(); ++signal) {
    if (is_live_[signal]) columns_[signal] = evaluate(objective_.signals[signal], live);
  }
}

double Signals::mean(Signal signal) const {
  const std::vector<double> values = select(columns_[signal], {Level::kBatch, {1}});
  return values.empty() ? 0 : std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

template <class Compute>
Column Signals::tabulate(Level level, const Compute& compute) const {
  Column column{level, {}};
  if (level == Level::kBatch) {
    column.values = {compute(Place{0, 0})};
  } else if (level == Level::kSequence) {
    column.values.resize(packing_.sequence_count());
    for (int sequence = 0; sequence < packing_.sequence_count(); ++sequence) {
      if (packing_.length(sequence) > 0) column.values[sequence] = compute(Place{0, sequence});
    }
  } else {
    column.values.resize(packing_.token_count());
    for (int token = 0; token < packing_.token_count(); ++token) {
      column.values[token] = compute(Place{token, packing_.sequences[token]});
    }
  }
  return column;
}

Column Signals::evaluate(const Node& node, std::span<const RowValues> live) const {
  switch (node.op) {
    case Op::kConstant:
      return {Level::kBatch, {node.value}};
    case Op::kInput:
      return gather(objective_.inputs.at(static_cast<size_t>(node.value)));
    case Op::kLive:
      return tabulate(Level::kToken, [&, field = kLiveFields[static_cast<size_t>(node.value)]](Place at) {
        return double{live[at.token].*field};
      });
    case Op::kPerToken:
    case Op::kNext:
    case Op::kSequenceSum:
    case Op::kSequenceMax:
      return over_sequences(node.op, columns_[node.operands[0]]);
    case Op::kGroupSum:
    case Op::kGroupMax:
      return over_groups(node.op, columns_[node.operands[0]]);
    case Op::kSum:
    case Op::kMean:
    case Op::kLargest:
    case Op::kQuantile:
      return over_batch(node);
    default:
      return elementwise(node);
  }
}

Column Signals::gather(const Input& input) const {
  const bool per_token = input.level == Level::kToken;
  const size_t expected = per_token ? packing_.row_count : packing_.sequence_count();
  if (input.floats.size() + input.doubles.size() != expected) {
    throw Error("INVALID_ARGUMENT", input.name + ": expected " + std::to_string(expected) + " elements");
  }
  return tabulate(input.level, [&](Place at) {
    const int index = per_token ? packing_.rows[at.token] : at.sequence;
    const double value = input.floats.empty() ? input.doubles[index] : input.floats[index];
    if (std::isfinite(value) || (input.holds_logprobs && value < 0)) return value;
    throw Error("NON_FINITE", input.name + "[" + std::to_string(index) +
                                  "]: expected a finite number, or a mask there, got " +
                                  (std::isnan(value) ? "NaN" : "an infinity"));
  });
}

Column Signals::elementwise(const Node& node) const {
  const auto operand = [&](int index) -> const Column& {
    return columns_[node.operands[node.operands[index] < 0 ? 0 : index]];
  };
  const Column& first = operand(0);
  const Column& second = operand(1);
  const Column& third = operand(2);
  const Level level = std::max({first.level, second.level, third.level});
  const auto map = [&](auto function) {
    return tabulate(level, [&](Place at) -> double { return function(first[at], second[at]); });
  };
  switch (node.op) {
    case Op::kAdd:
      return map(std::plus());
    case Op::kSub:
      return map(std::minus());
    case Op::kMul:
      return map(std::multiplies());
    case Op::kDiv:
      return map(std::divides());
    case Op::kGreater:
      return map(std::greater());
    case Op::kAtLeast:
      return map(std::greater_equal());
    case Op::kMin:
      return map([](double a, double b) { return std::isnan(b) ? b : std::min(a, b); });
    case Op::kMax:
      return map([](double a, double b) { return std::isnan(b) ? b : std::max(a, b); });
    case Op::kPow:
      return map([](double a, double b) { return std::pow(a, b); });
    case Op::kExp:
      return map([](double a, double) { return std::exp(a); });
    case Op::kLog:
      return map([](double a, double) { return std::log(a); });
    case Op::kAbs:
      return map([](double a, double) { return std::abs(a); });
    case Op::kFloor:
      return map([](double a, double) { return std::floor(a); });
    case Op::kRandom:
      return map([](double a, double seed) {
        return uniform({std::bit_cast<uint64_t>(seed), std::bit_cast<uint64_t>(a), 0}, 0);
      });
    default:
      return tabulate(level, [&](Place at) { return first[at] != 0 ? second[at] : third[at]; });
  }
}

Column Signals::over_sequences(Op op, const Column& operand) const {
  if (op == Op::kPerToken) return tabulate(Level::kToken, [&](Place at) { return operand[at]; });
  if (op == Op::kNext) {
    return tabulate(Level::kToken, [&](Place at) {
      return at.token + 1 < packing_.starts[at.sequence + 1] ? operand[{at.token + 1, at.sequence}] : 0;
    });
  }
  return tabulate(Level::kSequence, [&](Place at) {
    double result = op == Op::kSequenceSum ? 0 : -INFINITY;
    for (at.token = packing_.starts[at.sequence]; at.token < packing_.starts[at.sequence + 1]; ++at.token) {
      result = op == Op::kSequenceSum ? result + operand[at] : std::max(result, operand[at]);
    }
    return result;
  });
}

Column Signals::over_groups(Op op, const Column& operand) const {
  if (operand.level == Level::kToken) throw Error("INVALID_ARGUMENT", "a group reduces values of sequences");
  std::vector<double> results(packing_.sequence_count(), op == Op::kGroupSum ? 0 : -INFINITY);
  for (int sequence = 0; sequence < packing_.sequence_count(); ++sequence) {
    if (packing_.length(sequence) == 0) continue;
    double& result = results[packing_.groups[sequence]];
    result = op == Op::kGroupSum ? result + operand[{0, sequence}] : std::max(result, operand[{0, sequence}]);
  }
  return tabulate(Level::kSequence, [&](Place at) { return results[packing_.groups[at.sequence]]; });
}

std::vector<double> Signals::select(const Column& values, const Column& where) const {
  std::vector<double> selected;
  tabulate(std::max(values.level, where.level), [&](Place at) {
    if (where[at] != 0) selected.push_back(values[at]);
    return 0.0;
  });
  return selected;
}

Column Signals::over_batch(const Node& node) const {
  const bool ranked = node.op == Op::kLargest || node.op == Op::kQuantile;
  std::vector<double> values = select(columns_[node.operands[0]], columns_[node.operands[ranked ? 2 : 1]]);
  const auto count = static_cast<double>(values.size());
  if (!ranked) {
    const double sum = std::accumulate(values.begin(), values.end(), 0.0);
    return {Level::kBatch, {node.op == Op::kMean && count > 0 ? sum / count : sum}};
  }
  const Column& place = columns_[node.operands[1]];
  if (place.level != Level::kBatch || std::isnan(place.values[0]) ||
      std::ranges::any_of(values, [](double value) { return std::isnan(value); })) {
    throw Error("NON_FINITE", "a signal ranks NaN, or by something other than one number");
  }
  if (node.op == Op::kQuantile)
    return {Level::kBatch, {values.empty() ? 0 : quantile(values, place.values[0])}};
  // With too few values, one that all of them reach.
  const double rank = std::max(place.values[0], 1.0);
  return {Level::kBatch, {rank > count ? -DBL_MAX : nth_largest(values, static_cast<size_t>(rank) - 1)}};
}

}  // namespace coppice::loss
