#pragma once

#include "capi/signal_binder.h"
#include "kernels/loss/loss.h"

struct coppice_objective {  // NOLINT(readability-identifier-naming): C's name
  coppice::capi::Lines lines;
};

namespace coppice::capi {

// A compiled objective on one batch. It borrows both.
class BoundObjective {
 public:
  // Without a batch it only checks the objective.
  BoundObjective(const Fields& fields, Batch* batch, bool from_logits);
  BoundObjective(const BoundObjective&) = delete;
  BoundObjective& operator=(const BoundObjective&) = delete;

  const loss::Objective& objective() const { return objective_; }
  // Fills in what the objective asks of the logits.
  void describe(LogitsProblem& problem) const;
  // Writes the value and the metrics, as lib/kernels/loss/result.ts does.
  void report(const loss::Loss& loss, coppice_loss& out) const;

 private:
  loss::Signal signal(const Fields& fields, std::string_view key) { return binder_.node(fields.text(key)); }
  loss::Side side_of(const Fields& side);
  loss::Ratio ratio_of(const Fields& ratio);
  void add_token_term(const Fields& term);
  void add_sequence_term(const Fields& term);

  Fields fields_;
  Batch* batch_;
  loss::Objective objective_{};
  SignalBinder binder_;
  Divergence divergence_{};
  bool reports_ratio_;
  bool reports_kl_;
  std::vector<std::pair<const char*, loss::Signal>> metrics_;
};

}  // namespace coppice::capi
