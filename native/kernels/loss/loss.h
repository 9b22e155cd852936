#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernels/loss/program.h"
#include "kernels/loss/sequence_term.h"
#include "kernels/loss/signals.h"

namespace coppice::loss {

// An objective on a batch. Tokens are numbered as in Packing. Sums are float64, in a fixed order.
//
// The host evaluates the signals and what joins sequences, such as pairs. A device runs the Program.
class Loss {
 public:
  // Both arguments are host memory.
  using Runner = std::function<void(const Program&, const ProgramOutput&)>;

  // Copies what it needs of the inputs; borrows the rest of its arguments.
  Loss(const Objective& objective, const Packing& packing);

  const Packing& packing() const { return packing_; }
  bool local() const { return objective_.local; }

  // Until evaluate(), it lacks the signals that depend on the logits, and serves local_gradients() alone.
  Program program() const;

  // `live` is what the logits gave, if the objective reads any. Throws unless the results are finite.
  void evaluate(std::span<const RowValues> live, const Runner& run);

  // After evaluate().
  double value() const { return value_; }
  std::span<const RowGradients> gradients() const { return gradients_; }
  std::span<const TokenTally> token_tallies() const { return token_tallies_; }
  std::span<const PairTally> pair_tallies() const { return pair_tallies_; }
  const Signals& signals() const { return signals_; }

 private:
  void view_columns();
  void require_finite() const;

  const Objective& objective_;
  const Packing& packing_;
  Signals signals_;
  std::vector<Signal> anchors_;
  std::vector<ColumnView> columns_;
  double value_ = 0;
  std::vector<RowGradients> gradients_;
  std::vector<TokenTally> token_tallies_;
  std::vector<PairTally> pair_tallies_;
};

}  // namespace coppice::loss
