#include "kernels/loss/token_term.h"

#include <optional>

#include "kernels/loss/curves.h"

namespace coppice::loss {
namespace {

// One token under one term.
class Token {
 public:
  Token(const TokenTerm& term, const Signals& signals, Place at, double logprob)
      : term_(term),
        signals_(signals),
        at_(at),
        logprob_(logprob),
        side_(read(term.advantage) < 0 ? term.negative : term.positive) {}

  double read(Signal signal) const { return signals_[signal][at_]; }
  bool selected() const { return read(term_.tokens) != 0; }
  double own_log_ratio() const {
    return term_.ratio.denominator ? logprob_ - read(*term_.ratio.denominator) : 0;
  }

  // The corner of the trust region that acts on this ratio, if any.
  const Corner* corner_of(double ratio) const {
    if (side_.low.action != Action::kPass && ratio < read(side_.low.bound)) return &side_.low;
    if (side_.high.action != Action::kPass && ratio > read(side_.high.bound)) return &side_.high;
    return nullptr;
  }

  // Adds the token's loss and slopes, given its sequence's log ratio or its own. If `pooled`, the slope with
  // respect to that log ratio is returned instead of added.
  double add(double free_log_ratio, bool pooled, Slopes& slopes, TokenTally& tally) const {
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
      if (!clamped) (pooled && through_ratio ? ratio_slope : slopes.logprob) += pull * curve.slope;
    }
    for (const Regularizer& regularizer : term_.regularizers) {
      const Curve curve = regularized(regularizer);
      if (&regularizer == term_.regularizers.data()) tally.first_regularizer += curve.value;
      if (const double coefficient = factor * read(regularizer.coefficient); coefficient != 0) {
        tally.loss += coefficient * curve.value;
        slopes.logprob += coefficient * curve.slope;
      }
    }
    slopes.entropy -= factor * read(term_.entropy);
    slopes.divergence += factor * read(term_.divergence);
    return ratio_slope;
  }

  void count(const Corner* corner, TokenTally& tally) const {
    if (!corner || read(term_.advantage) == 0) return;
    (corner == &side_.low ? tally.clipped_low : tally.clipped_high) += 1;
  }

 private:
  Curve shaped(double ratio, double log_ratio) const {
    return shape_at(side_.shape, ratio, log_ratio, logprob_, read(side_.parameters[0]),
                    read(side_.parameters[1]));
  }

  Curve at_bound(const Corner& corner) const {
    if (corner.action == Action::kMask) return {0, 0};
    const double bound = read(corner.bound);
    const Curve curve = shaped(bound, side_.shape == Shape::kRatio ? 0 : std::log(bound));
    return {curve.value, corner.action == Action::kHold ? corner.hold_slope * curve.slope : 0};
  }

  Curve regularized(const Regularizer& regularizer) const {
    const Curve curve = regularize(regularizer, logprob_ - read(regularizer.anchor));
    if (!regularizer.times_ratio) return curve;
    const double log_ratio = std::clamp(own_log_ratio(), term_.ratio.min_log, term_.ratio.max_log);
    const double ratio = std::exp(log_ratio);
    return {curve.value * ratio, (curve.slope + (log_ratio == own_log_ratio() ? curve.value : 0)) * ratio};
  }

  const TokenTerm& term_;
  const Signals& signals_;
  Place at_;
  double logprob_;
  const Side& side_;
};

}  // namespace

void TokenTally::operator+=(const TokenTally& other) {
  loss += other.loss;
  tokens += other.tokens;
  clipped_low += other.clipped_low;
  clipped_high += other.clipped_high;
  ratio += other.ratio;
  approximate_kl += other.approximate_kl;
  importance += other.importance;
  importance_squared += other.importance_squared;
  first_regularizer += other.first_regularizer;
}

TokenTally add_token_term(const TokenTerm& term, const Objective& objective, const Signals& signals,
                          const Packing& packing, int sequence, std::span<Slopes> slopes) {
  const auto for_each_token = [&](const auto& visit) {
    for (int index = packing.starts[sequence]; index < packing.starts[sequence + 1]; ++index) {
      const Place at{index, sequence};
      const Token token(term, signals, at, signals[objective.logprobs][at]);
      if (token.selected()) visit(token, slopes[index]);
    }
  };
  const RatioLevel level = term.ratio.level;
  const auto clipping_corner = [&](const Token& token) {
    return level == RatioLevel::kClipThenMean ? token.corner_of(std::exp(token.own_log_ratio())) : nullptr;
  };

  TokenTally tally;
  std::optional<double> log_ratio;  // of the sequence
  double share = 1;                 // of a token in it
  if (level != RatioLevel::kToken) {
    double sum = 0;
    double count = 0;
    for_each_token([&](const Token& token, Slopes&) {
      const Corner* corner = clipping_corner(token);
      token.count(corner, tally);
      sum += corner ? std::log(token.read(corner->bound)) : token.own_log_ratio();
      count += 1;
    });
    if (level != RatioLevel::kSequenceSum) share = 1 / count;
    log_ratio = sum * share;
  }

  const bool pooled = log_ratio && term.ratio.pooled;
  double pooled_slope = 0;
  for_each_token([&](const Token& token, Slopes& token_slopes) {
    pooled_slope += token.add(log_ratio ? *log_ratio : token.own_log_ratio(), pooled, token_slopes, tally);
    tally.loss += token.read(term.factor) *
                  (token.read(term.offset) - token.read(term.entropy) * token.read(objective.entropy) +
                   token.read(term.divergence) * token.read(objective.divergence));
  });
  if (pooled) {
    for_each_token([&](const Token& token, Slopes& token_slopes) {
      if (!clipping_corner(token)) token_slopes.logprob += pooled_slope * share;
    });
  }
  return tally;
}

void add_local_slopes(const TokenTerm& term, const Signals& signals, Place at, double logprob,
                      Slopes& slopes) {
  const Token token(term, signals, at, logprob);
  TokenTally unused;
  if (token.selected()) token.add(token.own_log_ratio(), false, slopes, unused);
}

}  // namespace coppice::loss
