#pragma once

#include <span>
#include <vector>

#include "kernels/loss/sequence_term.h"
#include "kernels/loss/signals.h"
#include "kernels/loss/token_term.h"

namespace coppice::loss {

// An objective on a batch. Tokens are numbered as in Packing. Sums are float64, in a fixed order.
class Loss {
 public:
  // Copies what it needs of the inputs; borrows the rest of its arguments.
  Loss(const Objective& objective, const Packing& packing)
      : objective_(objective), packing_(packing), signals_(objective, packing) {}

  const Packing& packing() const { return packing_; }
  bool local() const { return objective_.local; }

  // For a local objective, before evaluate(). Any thread may call it.
  Slopes local_slopes(int token, double logprob) const;

  // `live` is what the logits gave, if the objective reads any. Throws unless the results are finite.
  void evaluate(std::span<const RowValues> live, int threads);

  // After evaluate().
  double value() const { return value_; }
  std::span<const Slopes> slopes() const { return slopes_; }
  std::span<const TokenTally> token_tallies() const { return token_tallies_; }
  std::span<const PairTally> pair_tallies() const { return pair_tallies_; }
  const Signals& signals() const { return signals_; }

 private:
  void require_finite() const;

  const Objective& objective_;
  const Packing& packing_;
  Signals signals_;
  double value_ = 0;
  std::vector<Slopes> slopes_;
  std::vector<TokenTally> token_tallies_;
  std::vector<PairTally> pair_tallies_;
};

}  // namespace coppice::loss
