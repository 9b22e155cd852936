#pragma once

#include <span>

#include "kernels/loss/signals.h"

namespace coppice::loss {

// Sums over a term's pairs. A reward is slope * S, the implicit reward of the DPO paper.
struct PairTally {
  double loss = 0;
  double pairs = 0;
  double chosen_reward = 0;
  double rejected_reward = 0;
  double ranked_right = 0;
};

// Adds the term to `gradients`, which has an entry for each token of the batch. `gap_sums` has one for each
// sequence: its sum of logprob - anchor.
PairTally add_sequence_term(const SequenceTerm& term, std::span<const double> gap_sums,
                            const Signals& signals, const Packing& packing,
                            std::span<RowGradients> gradients);

}  // namespace coppice::loss
