#include "kernels/loss/loss.h"

#include <cfloat>
#include <string>

#include "core/error.h"
#include "core/thread_pool.h"

namespace coppice::loss {

Slopes Loss::local_slopes(int token, double logprob) const {
  Slopes slopes;
  for (const TokenTerm& term : objective_.token_terms) {
    add_local_slopes(term, signals_, {token, packing_.sequences[token]}, logprob, slopes);
  }
  return slopes;
}

void Loss::evaluate(std::span<const RowValues> live, int threads) {
  signals_.complete(live);
  slopes_.assign(packing_.token_count(), {});
  const int sequences = packing_.sequence_count();
  constexpr size_t kWorkPerToken = 16;  // in the units of parallel_rows
  const size_t work_per_sequence = kWorkPerToken * packing_.token_count() / greater(sequences, 1);
  std::vector<TokenTally> tallies(sequences);
  for (const TokenTerm& term : objective_.token_terms) {
    parallel_rows(sequences, work_per_sequence, threads, [&](int sequence) {
      tallies[sequence] = add_token_term(term, objective_, signals_, packing_, sequence, slopes_);
    });
    TokenTally& total = token_tallies_.emplace_back();
    for (const TokenTally& tally : tallies) total += tally;
    value_ += total.loss;
  }
  for (const SequenceTerm& term : objective_.sequence_terms) {
    value_ +=
        pair_tallies_.emplace_back(add_sequence_term(term, objective_, signals_, packing_, slopes_)).loss;
  }
  require_finite();
}

void Loss::require_finite() const {
  for (int token = 0; token < packing_.token_count(); ++token) {
    const Slopes& slopes = slopes_[token];
    if (std::abs(slopes.logprob) + std::abs(slopes.entropy) + std::abs(slopes.divergence) <= FLT_MAX)
      continue;
    throw Error("NON_FINITE", "the gradient at token " + std::to_string(packing_.rows[token]) +
                                  " is not finite: look for an infinite input there or in its sequence");
  }
  if (!std::isfinite(value_)) throw Error("NON_FINITE", "the loss is not finite: look for an infinite input");
}

}  // namespace coppice::loss
