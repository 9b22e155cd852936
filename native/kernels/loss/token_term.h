#pragma once

#include "kernels/loss/curves.h"
#include "kernels/loss/program.h"

namespace coppice::loss {

// One token under one term.
class Token {
 public:
  COPPICE_ANYWHERE Token(const TokenTerm& term, const Program& program, Place at, double logprob)
      : term_(term),
        program_(program),
        at_(at),
        logprob_(logprob),
        side_(read(term.advantage) < 0 ? term.negative : term.positive) {}

  COPPICE_ANYWHERE double read(Signal signal) const { return program_.columns[signal][at_]; }
  COPPICE_ANYWHERE bool selected() const { return read(term_.tokens) != 0; }
  COPPICE_ANYWHERE double own_log_ratio() const {
    return term_.ratio.denominator ? logprob_ - read(*term_.ratio.denominator) : 0;
  }

  // The corner of the trust region that acts on this ratio, if any.
  COPPICE_ANYWHERE const Corner* corner_of(double ratio) const {
    if (side_.low.action != Action::kPass && ratio < read(side_.low.bound)) return &side_.low;
    if (side_.high.action != Action::kPass && ratio > read(side_.high.bound)) return &side_.high;
    return nullptr;
  }

  // Adds the token's loss and gradients, given its sequence's log ratio or its own. If `pooled`, the slope
  // with respect to that log ratio is returned instead of added.
  COPPICE_ANYWHERE double add(double free_log_ratio, bool pooled, RowGradients& gradients,
                              TokenTally& tally) const {
    const double factor = read(term_.factor);
    const double weight = read(term_.weight);
    const double log_ratio = std::clamp(free_log_ratio, term_.ratio.min_log, term_.ratio.max_log);
    const double ratio = std::exp(log_ratio);
    const Corner* corner = term_.ratio.level == RatioLevel::kClipThenMean ? nullptr : corner_of(ratio);
    count(corner, tally);
    tally.tokens += 1;
    tally.ratio += ratio;
    tally.approximate_kl += ratio - 1 - log_ratio;
    tally.importance += ratio * std::abs(weight);
    tally.importance_squared += ratio * weight * ratio * weight;

    double ratio_slope = 0;
    if (const double pull = -factor * weight * read(term_.advantage); pull != 0) {
      const Curve curve = corner ? at_bound(*corner) : shaped(ratio, log_ratio);
      const bool through_ratio = follows_ratio(side_.shape);
      const bool clamped = through_ratio && !corner && log_ratio != free_log_ratio;
      tally.loss += pull * curve.value;
      if (!clamped) (pooled && through_ratio ? ratio_slope : gradients.logprob) += pull * curve.slope;
    }
    for (int index = 0; index < term_.regularizer_count; ++index) {
      const Regularizer& regularizer = program_.regularizers[term_.first_regularizer + index];
      const Curve curve = regularized(regularizer);
      if (index == 0) tally.first_regularizer += curve.value;
      if (const double coefficient = factor * read(regularizer.coefficient); coefficient != 0) {
        tally.loss += coefficient * curve.value;
        gradients.logprob += coefficient * curve.slope;
      }
    }
    gradients.entropy -= factor * read(term_.entropy);
    gradients.divergence += factor * read(term_.divergence);
    return ratio_slope;
  }

  COPPICE_ANYWHERE void count(const Corner* corner, TokenTally& tally) const {
    if (!corner || read(term_.advantage) == 0) return;
    (corner == &side_.low ? tally.clipped_low : tally.clipped_high) += 1;
  }

 private:
  COPPICE_ANYWHERE Curve shaped(double ratio, double log_ratio) const {
    return shape_at(side_.shape, ratio, log_ratio, logprob_, read(side_.parameters[0]),
                    read(side_.parameters[1]));
  }

  COPPICE_ANYWHERE Curve at_bound(const Corner& corner) const {
    if (corner.action == Action::kMask) return {0, 0};
    const double bound = read(corner.bound);
    const Curve curve = shaped(bound, side_.shape == Shape::kRatio ? 0 : std::log(bound));
    return {curve.value, corner.action == Action::kHold ? corner.hold_slope * curve.slope : 0};
  }

  COPPICE_ANYWHERE Curve regularized(const Regularizer& regularizer) const {
    const Curve curve = regularize(regularizer, logprob_ - read(regularizer.anchor));
    if (!regularizer.times_ratio) return curve;
    const double log_ratio = std::clamp(own_log_ratio(), term_.ratio.min_log, term_.ratio.max_log);
    const double ratio = std::exp(log_ratio);
    return {curve.value * ratio, (curve.slope + (log_ratio == own_log_ratio() ? curve.value : 0)) * ratio};
  }

  const TokenTerm& term_;
  const Program& program_;
  Place at_;
  double logprob_;
  const Side& side_;
};

// For a local objective: one token's gradients, before the logits have given any live signal.
COPPICE_ANYWHERE inline RowGradients local_gradients(const Program& program, Place at, double logprob) {
  RowGradients gradients;
  for (const TokenTerm& term : program.token_terms) {
    const Token token(term, program, at, logprob);
    TokenTally unused;
    if (token.selected()) token.add(token.own_log_ratio(), false, gradients, unused);
  }
  return gradients;
}

}  // namespace coppice::loss
