#pragma once

#include <span>
#include <vector>

#include "kernels/attention_runs.h"

namespace coppice {

// Consecutive tokens of one sequence that are consecutive rows of a step.
struct SequenceSpan {
  int first_row;
  int row_count;
  int first_position;
  std::span<const int> blocks;  // from position 0 to at least the last row
};

// Orders a step's rows so that those who share blocks are neighbours, at every level of the prefix tree. Its
// cost hardly depends on the sequences' lengths, and no result depends on the order.
class AttentionPlan {
 public:
  struct Span {
    const SequenceSpan* source;
    int shared_blocks;  // with the span before it
    int next_block;     // while it is sorted: where it parts from its neighbours
  };

  // Borrows the spans.
  void build(std::span<const SequenceSpan> spans);
  std::span<const Span> spans() const { return spans_; }
  // Those of spans(), one after the other.
  AttentionGroup rows() const { return {rows_.data(), tables_.data(), static_cast<int>(rows_.size())}; }

 private:
  void sort_subtree(std::span<Span> subtree);

  std::vector<Span> spans_;
  std::vector<std::span<Span>> unsorted_;
  std::vector<AttentionRow> rows_;
  std::vector<const int*> tables_;
};

}  // namespace coppice
