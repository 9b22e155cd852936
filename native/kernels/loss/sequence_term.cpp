#include "kernels/loss/sequence_term.h"

#include "core/error.h"
#include "kernels/loss/curves.h"

namespace coppice::loss {
namespace {

struct Score {
  double reward = 0;
  double value = 0;       // reward + offset
  double slope = 0;       // of the value, with respect to each logprob of the sequence
  double loss_slope = 0;  // of the loss, with respect to the value
};

Score score_of(const SequenceTerm& term, double gap_sum, const Signals& signals, const Packing& packing,
               int sequence) {
  if (packing.length(sequence) == 0) return {};
  const double share = term.average ? 1.0 / packing.length(sequence) : 1;
  Curve sum{gap_sum * share, share};
  if (term.log_odds) {
    const double rest = std::max(-std::expm1(sum.value), 1e-12);  // A certain sequence has infinite odds.
    sum = {sum.value - std::log(rest), sum.slope / rest};
  }
  const double slope = signals[term.slope][{0, sequence}];
  return {slope * sum.value, slope * sum.value + signals[term.offset][{0, sequence}], slope * sum.slope, 0};
}

}  // namespace

PairTally add_sequence_term(const SequenceTerm& term, std::span<const double> gap_sums,
                            const Signals& signals, const Packing& packing,
                            std::span<RowGradients> gradients) {
  for (const Signal signal : {term.slope, term.offset, term.factor}) {
    if (signals[signal].level != Level::kToken) continue;
    throw Error("INVALID_ARGUMENT", "a sequence term takes one slope, offset and weight for each sequence");
  }
  std::vector<Score> scores(packing.sequence_count());
  for (int sequence = 0; sequence < packing.sequence_count(); ++sequence) {
    scores[sequence] = score_of(term, gap_sums[sequence], signals, packing, sequence);
  }

  PairTally tally;
  // Returns the slope of what it adds.
  const auto add_link = [&](int sequence, double x) {
    const double factor = signals[term.factor][{0, sequence}];
    if (factor == 0) return 0.0;
    const Curve curve = link_at(term.link, x);
    tally.loss += factor * curve.value;
    return factor * curve.slope;
  };
  if (term.pairs) {
    const std::span<const int> pairs = *term.pairs;
    for (size_t i = 0; i + 1 < pairs.size(); i += 2) {
      Score& chosen = scores.at(pairs[i]);
      Score& rejected = scores.at(pairs[i + 1]);
      if (packing.length(pairs[i]) == 0 || packing.length(pairs[i + 1]) == 0) continue;
      const double slope =
          add_link(pairs[i], term.chosen * chosen.value + term.rejected * rejected.value + term.margin);
      chosen.loss_slope += slope * term.chosen;
      rejected.loss_slope += slope * term.rejected;
      tally.pairs += 1;
      tally.chosen_reward += chosen.reward;
      tally.rejected_reward += rejected.reward;
      tally.ranked_right += chosen.reward > rejected.reward ? 1 : 0;
    }
  } else {
    for (int sequence = 0; sequence < packing.sequence_count(); ++sequence) {
      if (packing.length(sequence) > 0)
        scores[sequence].loss_slope = add_link(sequence, scores[sequence].value);
    }
  }
  for (int token = 0; token < packing.token_count(); ++token) {
    const Score& score = scores[packing.sequences[token]];
    if (score.loss_slope != 0) gradients[token].logprob += score.loss_slope * score.slope;
  }
  return tally;
}

}  // namespace coppice::loss
