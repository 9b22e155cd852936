#include "kernels/loss/loss.h"

#include <cfloat>
#include <string>

#include "core/error.h"

namespace coppice::loss {

Loss::Loss(const Objective& objective, const Packing& packing)
    : objective_(objective), packing_(packing), signals_(objective, packing) {
  for (const SequenceTerm& term : objective.sequence_terms) anchors_.push_back(term.anchor);
  view_columns();
}

// Most signals are only steps on the way to others, and a device should not have to copy those.
void Loss::view_columns() {
  columns_.assign(objective_.signals.size(), {Level::kBatch, NAN, {}});
  const auto view = [&](std::initializer_list<Signal> signals) {
    for (const Signal signal : signals) columns_.at(signal) = signals_[signal].view();
  };
  view({objective_.logprobs, objective_.entropy, objective_.divergence});
  for (const Signal anchor : anchors_) view({anchor});
  for (const Regularizer& each : objective_.regularizers) view({each.anchor, each.coefficient});
  for (const TokenTerm& term : objective_.token_terms) {
    view({term.tokens, term.factor, term.advantage, term.weight, term.entropy, term.divergence, term.offset});
    if (term.ratio.denominator) view({*term.ratio.denominator});
    for (const Side& side : {term.positive, term.negative}) {
      view({side.parameters[0], side.parameters[1], side.low.bound, side.high.bound});
    }
  }
}

Program Loss::program() const {
  return {objective_.token_terms, objective_.regularizers, anchors_,           columns_,
          packing_.starts,        objective_.logprobs,     objective_.entropy, objective_.divergence};
}

void Loss::evaluate(std::span<const RowValues> live, const Runner& run) {
  signals_.complete(live);
  view_columns();
  const size_t sequences = packing_.sequence_count();
  gradients_.resize(packing_.token_count());
  std::vector<TokenTally> tallies(objective_.token_terms.size() * sequences);
  std::vector<double> gap_sums(anchors_.size() * sequences);
  run(program(), {gradients_, tallies, gap_sums});

  for (size_t term = 0; term < objective_.token_terms.size(); ++term) {
    TokenTally& total = token_tallies_.emplace_back();
    for (const TokenTally& tally : std::span(tallies).subspan(term * sequences, sequences)) {
      total.merge(tally, std::plus());
    }
    value_ += total.loss;
  }
  for (size_t term = 0; term < anchors_.size(); ++term) {
    const auto sums = std::span(gap_sums).subspan(term * sequences, sequences);
    pair_tallies_.push_back(
        add_sequence_term(objective_.sequence_terms[term], sums, signals_, packing_, gradients_));
    value_ += pair_tallies_.back().loss;
  }
  require_finite();
}

void Loss::require_finite() const {
  for (int token = 0; token < packing_.token_count(); ++token) {
    const RowGradients& gradients = gradients_[token];
    if (std::abs(gradients.logprob) + std::abs(gradients.entropy) + std::abs(gradients.divergence) <= FLT_MAX)
      continue;
    throw Error("NON_FINITE", "the gradient at token " + std::to_string(packing_.rows[token]) +
                                  " is not finite: look for an infinite input there or in its sequence");
  }
  if (!std::isfinite(value_)) throw Error("NON_FINITE", "the loss is not finite: look for an infinite input");
}

}  // namespace coppice::loss
