#include "kernels/attention_plan.h"

#include <algorithm>
#include <climits>

#include "kernels/layers.h"

namespace coppice {

void AttentionPlan::build(std::span<const SequenceSpan> spans, int rows_per_group, int window) {
  // Sorting by block table walks the prefix tree depth first: at every level, those who share are neighbours.
  sorted_spans_.assign(spans.begin(), spans.end());
  std::ranges::sort(sorted_spans_, [](const SequenceSpan& a, const SequenceSpan& b) {
    return std::ranges::lexicographical_compare(a.blocks, b.blocks);
  });
  rows_.clear();
  row_blocks_.clear();
  for (const SequenceSpan& span : sorted_spans_) {
    for (int i = 0; i < span.row_count; ++i) {
      const int position = span.first_position + i;
      rows_.push_back({span.first_row + i, position});
      row_blocks_.push_back(span.blocks.first(position / kBlockTokens + 1));
    }
  }
  runs_.clear();
  groups_.clear();
  const int row_count = static_cast<int>(rows_.size());
  for (int first = 0; first < row_count; first += rows_per_group) {
    add_group(first, std::min(rows_per_group, row_count - first), window);
  }
}

void AttentionPlan::add_group(int first_row, int row_count, int window) {
  const auto tables = std::span(row_blocks_).subspan(first_row, row_count);
  const int first_run = static_cast<int>(runs_.size());
  // The first block of the first segment that a row sees.
  const auto start_block = [&](int row) -> size_t {
    return window_start(rows_[first_row + row].position, window) / kSegmentTokens * kSegmentBlocks;
  };
  size_t earliest = INT_MAX;
  size_t longest = 0;
  for (int row = 0; row < row_count; ++row) {
    earliest = std::min(earliest, start_block(row));
    longest = std::max(longest, tables[row].size());
  }

  for (size_t first_block = earliest; first_block < longest; first_block += kSegmentBlocks) {
    std::span<const int> previous;
    for (int row = 0; row < row_count; ++row) {
      const auto rest = tables[row].subspan(std::min(first_block, tables[row].size()));
      const bool is_before_window = first_block < start_block(row);
      const auto blocks = rest.first(is_before_window ? 0 : std::min<size_t>(rest.size(), kSegmentBlocks));
      if (!blocks.empty() && std::ranges::equal(blocks, previous)) {
        ++runs_.back().row_count;
      } else if (!blocks.empty()) {
        runs_.push_back(
            {row, 1, static_cast<int>(first_block) * kBlockTokens, static_cast<int>(blocks.size()), {}});
        std::ranges::copy(blocks, runs_.back().blocks);
      }
      previous = blocks;
    }
  }
  groups_.push_back({first_row, row_count, first_run, static_cast<int>(runs_.size()) - first_run});
}

}  // namespace coppice
