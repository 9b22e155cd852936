#include "capi/signal_binder.h"

#include <algorithm>

namespace coppice::capi {
namespace {

using loss::Op;
using loss::Signal;

constexpr int kMaxDepth = 200;

struct Primitive {
  std::string_view name;
  Op op;
  size_t arity;
};

constexpr Primitive kPrimitives[] = {
    {"add", Op::kAdd, 2},
    {"sub", Op::kSub, 2},
    {"mul", Op::kMul, 2},
    {"div", Op::kDiv, 2},
    {"min", Op::kMin, 2},
    {"max", Op::kMax, 2},
    {"pow", Op::kPow, 2},
    {"gt", Op::kGreater, 2},
    {"ge", Op::kAtLeast, 2},
    {"exp", Op::kExp, 1},
    {"log", Op::kLog, 1},
    {"abs", Op::kAbs, 1},
    {"floor", Op::kFloor, 1},
    {"where", Op::kWhere, 3},
    {"random", Op::kRandom, 2},
    {"perToken", Op::kPerToken, 1},
    {"next", Op::kNext, 1},
    {"sequenceSum", Op::kSequenceSum, 1},
    {"sequenceMax", Op::kSequenceMax, 1},
    {"groupSum", Op::kGroupSum, 1},
    {"groupMax", Op::kGroupMax, 1},
    {"sum", Op::kSum, 2},
    {"mean", Op::kMean, 2},
    {"largest", Op::kLargest, 3},
    {"quantile", Op::kQuantile, 3},
};

// In the order of RowValues.
constexpr std::string_view kLiveNames[] = {"logprobs", "entropy", "divergence", "meanLogprobs"};

// "(a (b c) d)" gives a, (b c) and d.
Words items_of(std::string_view expression) {
  Words items;
  int open = 0;
  size_t start = 1;
  for (size_t at = 0; at < expression.size(); ++at) {
    const char letter = expression[at];
    if (letter == '(') ++open;
    if (letter == ')') --open;
    if (open == 0 || (open == 1 && letter == ' ')) {
      items.push_back(expression.substr(start, at - start));
      start = at + 1;
    }
    if (open == 0) break;
  }
  if (open != 0 || start != expression.size()) refuse("signal", "parentheses that match", expression);
  return items;
}

}  // namespace

// NOLINTBEGIN(misc-no-recursion): kMaxDepth bounds it
Signal SignalBinder::node(std::string_view expression, int depth) {
  if (const auto found = nodes_.find(expression); found != nodes_.end()) return found->second;
  if (expression.starts_with('(')) return nodes_[expression] = operation(expression, depth);
  if (const auto number = parse_number(expression)) return nodes_[expression] = leaf(Op::kConstant, *number);
  if (expression.empty() || expression.find_first_of(" ().-") != std::string_view::npos) {
    refuse("signal", "a finite number, a name or (operation ...)", expression);
  }
  return nodes_[expression] = batch_ ? named(expression) : leaf(Op::kConstant, 0);
}

Signal SignalBinder::operation(std::string_view expression, int depth) {
  if (depth > kMaxDepth) refuse("signal", "at most " + show(kMaxDepth) + " levels", "more");
  const Words items = items_of(expression);
  if (items[0] == "given" && items.size() == 3) {
    return node(items[batch_ && batch_->has(items[1]) ? 1 : 2], depth + 1);
  }
  const auto* primitive = std::ranges::find(kPrimitives, items[0], &Primitive::name);
  if (primitive == std::end(kPrimitives) || primitive->arity + 1 != items.size()) {
    refuse("signal", "a known operation and its operands", expression);
  }
  if (batch_ && primitive->op >= Op::kGroupSum) {
    if (primitive->op <= Op::kGroupMax) batch_->require("groups");
    require_whole_step(expression);
  }
  loss::Node result{primitive->op, {-1, -1, -1}, 0};
  for (size_t i = 0; i < primitive->arity; ++i) result.operands[i] = node(items[i + 1], depth + 1);
  return emit(result);
}
// NOLINTEND(misc-no-recursion)

Signal SignalBinder::named(std::string_view name) {
  if (name.starts_with('#')) return leaf(Op::kConstant, count(name.substr(1)));
  if (const auto* live = std::ranges::find(kLiveNames, name); from_logits_ && live != std::end(kLiveNames)) {
    has_live_nodes_ = true;
    return leaf(Op::kLive, static_cast<double>(live - kLiveNames));
  }
  if (name == "divergence") {
    throw Error("INVALID_ARGUMENT",
                "objective: an exact KL needs the loss from logits or from hidden states");
  }
  if (name == "chosen") {
    chosen_.resize(batch_->packing().sequence_count());
    const auto listed = pairs("pairs");
    for (size_t i = 0; i < listed.size(); i += 2) chosen_[listed[i]] = 1;
    return input({"chosen", loss::Level::kSequence, false, {}, chosen_});
  }
  const Signal signal = input(batch_->input(name));
  const bool spreads = name == "advantages" && objective_.inputs.back().level == loss::Level::kSequence;
  return spreads ? emit({Op::kPerToken, {signal, -1, -1}, 0}) : signal;
}

double SignalBinder::count(std::string_view name) {
  if (name == "tokens") return batch_->totals().tokens;
  if (name == "sequences") return batch_->totals().sequences;
  const auto [kind, list] = cut(name, '_');
  if (kind != "pairs") refuse("signal", "#tokens, #sequences or #pairs_NAME", name);
  if (!batch_->has(list)) return batch_->totals().sequences / 2;
  require_whole_step("the number of listed pairs");
  return static_cast<double>(pairs(list).size()) / 2;
}

std::span<const int> SignalBinder::pairs(std::string_view name) {
  return batch_ ? pairs_.emplace_back(batch_->pairs(name)) : std::span<const int>();
}

void SignalBinder::require_whole_step(std::string_view what) const {
  if (batch_->totals().local_statistics != 0) return;
  throw Error("INVALID_ARGUMENT", "totals: this objective needs " + std::string(what.substr(0, 60)) +
                                      " of the whole step. Pass the step as one batch, or set "
                                      "local_statistics to use each micro-batch's own");
}

Signal SignalBinder::input(loss::Input input) {
  objective_.inputs.push_back(std::move(input));
  return leaf(Op::kInput, static_cast<double>(objective_.inputs.size() - 1));
}

Signal SignalBinder::emit(const loss::Node& node) {
  objective_.signals.push_back(node);
  return static_cast<Signal>(objective_.signals.size() - 1);
}

}  // namespace coppice::capi
