// Puts a compiled objective on one batch: names become arrays, and counts become numbers.
#pragma once

#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/logits_problem.h"
#include "kernels/loss/batch.h"
#include "kernels/loss/compile.h"
#include "kernels/loss/loss.h"

namespace coppice::loss {

// Names and values. The names live as long as the compiled objective.
using Metrics = std::vector<std::pair<const char*, double>>;

// It borrows both of its arguments.
class BoundObjective {
 public:
  static constexpr int kBuiltInMetrics = 11;

  // With `from_logits`, the logprobs and the entropy are what logits will give, and not arrays of the batch.
  BoundObjective(const CompiledObjective& compiled, Batch& batch, bool from_logits);

  const Objective& objective() const { return objective_; }
  Divergence divergence() const;

  // Fills in what the objective asks of the logits, given `problem.policy`. `find_logits` looks up another
  // model's by their name.
  using FindLogits = std::function<std::optional<LogitsSource>(const std::string&)>;
  void describe(LogitsProblem& problem, const FindLogits& find_logits) const;

  // The built-in ones describe the first term of each kind.
  Metrics metrics(const Loss& loss) const;

 private:
  const CompiledObjective& compiled_;
  Objective objective_{};
  std::vector<std::pair<const char*, Signal>> metric_signals_;
};

// The names of the inputs that the objective reads from a batch that has those in `given`.
std::vector<std::string> inputs_read(const CompiledObjective& compiled,
                                     const std::vector<std::string>& given);

// What the objective reduces over the whole step. It reads only the arrays that those reductions depend on.
Statistics step_statistics(const CompiledObjective& compiled, Batch& whole);

}  // namespace coppice::loss
