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

// Finds which rows of a step share which segments. Built once a step, used by every layer with its window.
class AttentionPlan {
 public:
  void build(std::span<const SequenceSpan> spans, int rows_per_group, int window);
  AttentionWork work() const {
    return {rows_.data(), runs_.data(), groups_.data(), static_cast<int>(groups_.size())};
  }

 private:
  void add_group(int first_row, int row_count, int window);

  std::vector<SequenceSpan> sorted_spans_;
  std::vector<AttentionRow> rows_;
  std::vector<std::span<const int>> row_blocks_;
  std::vector<AttentionRun> runs_;
  std::vector<AttentionGroup> groups_;
};

}  // namespace coppice
