#pragma once

#include <compare>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/loss/objective.h"

namespace coppice::loss {

// An operation that sources and the text format call by name.
struct Operation {
  std::string_view name;
  Op op;
  size_t arity;
};

// Null for an unknown name.
const Operation* find_operation(std::string_view name);

inline bool reduces_groups(Op op) { return op == Op::kGroupSum || op == Op::kGroupMax; }
inline bool reduces_batch(Op op) { return op >= Op::kSum; }

// A signal that no batch has been chosen for.
struct Expression {
  Op op;
  Signal operands[3];  // earlier expressions, or -1
  double value;        // of a constant
  std::string name;    // of an input or a count

  auto operator<=>(const Expression&) const = default;
};

// The signals of one objective. Equal expressions have the same index, so each is computed once.
class Expressions {
 public:
  Signal number(double value);
  Signal input(std::string_view name);
  // What the whole step has: "tokens", "sequences", or "pairs_" and the name of a list of pairs.
  Signal count(std::string_view name);
  Signal apply(Op op, Signal a, Signal b = -1, Signal c = -1);

  const Expression& operator[](Signal signal) const { return all_[signal]; }
  size_t size() const { return all_.size(); }
  bool has_input(std::string_view name) const;

  // As in "(div 1 (mul #sequences (sequenceSum 1)))".
  std::string text(Signal signal) const;
  Signal parse(std::string_view text, int depth = 0);

 private:
  Signal add(Expression expression);

  std::vector<Expression> all_;
  std::map<Expression, Signal> index_;
};

// With as many digits as it takes to read it back exactly.
std::string exact_text(double number);

}  // namespace coppice::loss
