#include "kernels/loss/expressions.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "core/check.h"

namespace coppice::loss {
namespace {

constexpr int kMaxTextDepth = 200;

constexpr Operation kOperations[] = {
    {"given", Op::kGiven, 2},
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

// "(a (b c) d)" gives a, (b c) and d.
std::vector<std::string_view> split_call(std::string_view text) {
  std::vector<std::string_view> items;
  int open = 0;
  size_t start = 1;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '(') ++open;
    if (text[at] == ')') --open;
    if (open == 0 || (open == 1 && text[at] == ' ')) {
      items.push_back(text.substr(start, at - start));
      start = at + 1;
    }
    if (open == 0) break;
  }
  if (open != 0 || start != text.size()) refuse("signal", "parentheses that match", text);
  return items;
}

}  // namespace

const Operation* find_operation(std::string_view name) {
  const Operation* found = std::ranges::find(kOperations, name, &Operation::name);
  return found == std::end(kOperations) ? nullptr : found;
}

std::string exact_text(double number) {
  if (number == std::floor(number) && std::abs(number) < 1e15)
    return std::to_string(static_cast<int64_t>(number));
  for (int digits = 15;; ++digits) {
    std::ostringstream stream;
    stream.imbue(std::locale::classic());
    stream.precision(digits);
    stream << number;
    if (digits == 17 || parse_number(stream.str()) == number) return stream.str();
  }
}

// Adding 0 turns -0 into 0, which it would share an index with.
Signal Expressions::number(double value) { return add({Op::kConstant, {-1, -1, -1}, value + 0.0, {}}); }

Signal Expressions::input(std::string_view name) {
  return add({Op::kInput, {-1, -1, -1}, 0, std::string(name)});
}

Signal Expressions::count(std::string_view name) {
  if (name != "tokens" && name != "sequences" && !name.starts_with("pairs_")) {
    refuse("signal", "#tokens, #sequences or #pairs_NAME", name);
  }
  return add({Op::kCount, {-1, -1, -1}, 0, std::string(name)});
}

Signal Expressions::apply(Op op, Signal a, Signal b, Signal c) {
  if (op == Op::kGiven && all_[a].op != Op::kInput)
    refuse("signal 'given'", "the name of an array first", text(a));
  return add({op, {a, b, c}, 0, {}});
}

Signal Expressions::add(Expression expression) {
  const auto [entry, is_new] = index_.try_emplace(expression, static_cast<Signal>(all_.size()));
  if (is_new) all_.push_back(std::move(expression));
  return entry->second;
}

bool Expressions::has_input(std::string_view name) const {
  return index_.contains({Op::kInput, {-1, -1, -1}, 0, std::string(name)});
}

// Recursive: sources and texts have a bounded depth.
std::string Expressions::text(Signal signal) const {
  const Expression& expression = all_[signal];
  if (expression.op == Op::kConstant) return exact_text(expression.value);
  if (expression.op == Op::kInput) return expression.name;
  if (expression.op == Op::kCount) return "#" + expression.name;
  std::string call = "(";
  call += std::ranges::find(kOperations, expression.op, &Operation::op)->name;
  for (const Signal operand : expression.operands) {
    if (operand >= 0) call.append(" ").append(text(operand));
  }
  return call + ")";
}

Signal Expressions::parse(std::string_view text, int depth) {
  if (!text.starts_with('(')) {
    if (const auto value = parse_number(text)) return number(*value);
    if (text.empty() || text.find_first_of(" ().-") != std::string_view::npos) {
      refuse("signal", "a finite number, a name or (operation ...)", text);
    }
    return text.starts_with('#') ? count(text.substr(1)) : input(text);
  }
  if (depth > kMaxTextDepth) refuse("signal", "at most " + show(kMaxTextDepth) + " levels", "more");
  const std::vector<std::string_view> items = split_call(text);
  const Operation* operation = find_operation(items[0]);
  if (!operation || operation->arity + 1 != items.size()) {
    refuse("signal", "a known operation and its operands", text);
  }
  Signal operands[] = {-1, -1, -1};
  for (size_t i = 0; i < operation->arity; ++i) operands[i] = parse(items[i + 1], depth + 1);
  return apply(operation->op, operands[0], operands[1], operands[2]);
}

}  // namespace coppice::loss
