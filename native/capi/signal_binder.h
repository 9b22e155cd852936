#pragma once

#include <list>
#include <map>

#include "capi/batch.h"

namespace coppice::capi {

// Turns expressions into an objective's nodes and inputs, as lib/kernels/loss/program.ts does for the addon.
// Equal expressions share a node. It borrows them, and owns what it derives from the batch.
class SignalBinder {
 public:
  // Without a batch it only checks the expressions.
  SignalBinder(loss::Objective& objective, Batch* batch, bool from_logits)
      : objective_(objective), batch_(batch), from_logits_(from_logits) {}

  loss::Signal node(std::string_view expression, int depth = 0);
  std::span<const int> pairs(std::string_view name);

  bool reads(std::string_view name) const { return nodes_.contains(name); }
  bool has_live_nodes() const { return has_live_nodes_; }  // which depend on the logits

 private:
  loss::Signal operation(std::string_view expression, int depth);
  loss::Signal named(std::string_view name);
  double count(std::string_view name);
  void require_whole_step(std::string_view what) const;
  loss::Signal input(loss::Input input);
  loss::Signal leaf(loss::Op op, double value) { return emit({op, {-1, -1, -1}, value}); }
  loss::Signal emit(const loss::Node& node);

  loss::Objective& objective_;
  Batch* batch_;
  bool from_logits_;
  bool has_live_nodes_ = false;
  std::map<std::string_view, loss::Signal> nodes_;
  std::list<std::vector<int>> pairs_;
  std::vector<double> chosen_;
};

}  // namespace coppice::capi
