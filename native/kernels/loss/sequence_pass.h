// Runs a Program on one sequence. The same code serves every device, through a Team: the threads that share
// the sequence. Member `rank()` of `size()` takes every size()-th token, and `sum(x)` adds over all members.
#pragma once

#include "kernels/loss/token_term.h"

namespace coppice::loss {

template <class Team>
class SequencePass {
 public:
  COPPICE_ANYWHERE SequencePass(const Program& program, const ProgramOutput& out, int sequence, Team team)
      : program_(program), out_(out), sequence_(sequence), team_(team) {}

  COPPICE_ANYWHERE void run() const {
    for_each_place([&](Place at) { out_.gradients[at.token] = {}; });
    for (size_t term = 0; term < program_.token_terms.size(); ++term) {
      TokenTally tally;
      tally.merge(add_term(program_.token_terms[term]), [&](double, double own) { return team_.sum(own); });
      if (team_.rank() == 0) out_.tallies[term * program_.sequence_count() + sequence_] = tally;
    }
    for (size_t term = 0; term < program_.anchors.size(); ++term) {
      const ColumnView& anchor = program_.columns[program_.anchors[term]];
      double own = 0;
      for_each_place([&](Place at) { own += program_.columns[program_.logprobs][at] - anchor[at]; });
      const double sum = team_.sum(own);
      if (team_.rank() == 0) out_.gap_sums[term * program_.sequence_count() + sequence_] = sum;
    }
  }

 private:
  template <class Visit>
  COPPICE_INLINE void for_each_place(const Visit& visit) const {
    const int end = program_.starts[sequence_ + 1];
    for (int token = program_.starts[sequence_] + team_.rank(); token < end; token += team_.size()) {
      visit(Place{token, sequence_});
    }
  }

  // Adds to the gradients of this member's tokens, and returns their tally.
  COPPICE_ANYWHERE TokenTally add_term(const TokenTerm& term) const {
    const auto for_each_token = [&](const auto& visit) {
      for_each_place([&](Place at) {
        const Token token(term, program_, at, program_.columns[program_.logprobs][at]);
        if (token.selected()) visit(token, out_.gradients[at.token]);
      });
    };
    const RatioLevel level = term.ratio.level;
    const auto clipping_corner = [&](const Token& token) {
      return level == RatioLevel::kClipThenMean ? token.corner_of(std::exp(token.own_log_ratio())) : nullptr;
    };

    TokenTally tally;
    const bool by_sequence = level != RatioLevel::kToken;
    double log_ratio = 0;  // of the sequence
    double share = 1;      // of a token in it
    if (by_sequence) {
      double sum = 0;
      double count = 0;
      for_each_token([&](const Token& token, RowGradients&) {
        const Corner* corner = clipping_corner(token);
        token.count(corner, tally);
        sum += corner ? std::log(token.read(corner->bound)) : token.own_log_ratio();
        count += 1;
      });
      if (level != RatioLevel::kSequenceSum) share = 1 / team_.sum(count);
      log_ratio = team_.sum(sum) * share;
    }

    const bool pooled = by_sequence && term.ratio.pooled;
    double pooled_slope = 0;
    for_each_token([&](const Token& token, RowGradients& gradients) {
      pooled_slope += token.add(by_sequence ? log_ratio : token.own_log_ratio(), pooled, gradients, tally);
      tally.loss += token.read(term.factor) *
                    (token.read(term.offset) - token.read(term.entropy) * token.read(program_.entropy) +
                     token.read(term.divergence) * token.read(program_.divergence));
    });
    if (pooled) {
      pooled_slope = team_.sum(pooled_slope);
      for_each_token([&](const Token& token, RowGradients& gradients) {
        if (!clipping_corner(token)) gradients.logprob += pooled_slope * share;
      });
    }
    return tally;
  }

  const Program& program_;
  const ProgramOutput& out_;
  int sequence_;
  Team team_;
};

}  // namespace coppice::loss
