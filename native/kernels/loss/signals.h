#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "kernels/loss/packing.h"
#include "kernels/loss/program.h"

namespace coppice::loss {

// The values of one signal.
struct Column {
  Level level = Level::kBatch;
  std::vector<double> values = {NAN};

  double operator[](Place place) const {
    return values[level == Level::kToken ? place.token : level == Level::kSequence ? place.sequence : 0];
  }
  ColumnView view() const {
    return level == Level::kBatch ? ColumnView{level, values[0], {}} : ColumnView{level, 0, values};
  }
};

// Evaluates an objective's signals over a batch, in float64. Sequences without tokens count for nothing.
class Signals {
 public:
  // Evaluates those that do not depend on the logits. Throws if an input is not finite where it counts.
  Signals(const Objective& objective, const Packing& packing);

  // Evaluates the rest, from an entry for each token.
  void complete(std::span<const RowValues> live);

  const Column& operator[](Signal signal) const { return columns_[signal]; }
  double mean(Signal signal) const;

 private:
  Column evaluate(const Node& node, std::span<const RowValues> live) const;
  Column gather(const Input& input) const;
  Column elementwise(const Node& node) const;
  Column over_sequences(Op op, const Column& operand) const;
  Column over_groups(Op op, const Column& operand) const;
  Column over_batch(const Node& node) const;

  template <class Compute>
  Column tabulate(Level level, const Compute& compute) const;
  std::vector<double> select(const Column& values, const Column& where) const;

  const Objective& objective_;
  const Packing& packing_;
  std::vector<Column> columns_;
  std::vector<bool> is_live_;
};

}  // namespace coppice::loss
