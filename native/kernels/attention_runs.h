#pragma once

#include <climits>

#include "kernels/kv_cache.h"
#include "kernels/layers.h"

namespace coppice {

// Attention folds segments at fixed absolute positions, left to right. Sharing changes which queries read
// a segment together, never the arithmetic of one query.
constexpr int kSegmentBlocks = 4;
constexpr int kSegmentTokens = kSegmentBlocks * kBlockTokens;

struct AttentionRow {
  int row;       // in the step's activations
  int position;  // attends to window_start(position, window) ... position
};

// Borrowed neighbouring rows of an AttentionPlan.
struct AttentionGroup {
  const AttentionRow* rows;
  const int* const* tables;  // each row's blocks, from position 0
  int row_count;

  COPPICE_INLINE AttentionGroup slice(int first, int count) const {
    return {rows + first, tables + first, count};
  }
};

struct SegmentRange {
  int begin;
  int end;
};

// From the first segment that any of the rows sees to the last.
COPPICE_INLINE SegmentRange segments_of(const AttentionGroup& group, int window) {
  SegmentRange range{INT_MAX, 0};
  for (int row = 0; row < group.row_count; ++row) {
    const int position = group.rows[row].position;
    range = {lesser(range.begin, window_start(position, window) / kSegmentTokens),
             greater(range.end, position / kSegmentTokens + 1)};
  }
  return range;
}

// Neighbouring rows of a group that read the same blocks for one segment. Each sees some of the segment.
struct AttentionRun {
  int first_row;  // counted from the start of the group
  int row_count;
  int first_position;
  int block_count;
  int blocks[kSegmentBlocks];
};

// Finds a group's runs, in order of position.
class RunFinder {
 public:
  COPPICE_INLINE RunFinder(const AttentionGroup& group, int window, SegmentRange segments)
      : group_(group), window_(window), left_(segments) {}

  // False once there are no more.
  COPPICE_INLINE bool next(AttentionRun& run) {
    for (; left_.begin < left_.end; ++left_.begin, row_ = 0) {
      while (row_ < group_.row_count && block_count() <= 0) ++row_;
      if (row_ == group_.row_count) continue;
      run = {row_, 0, left_.begin * kSegmentTokens, block_count(), {}};
      for (int block = 0; block < run.block_count; ++block) run.blocks[block] = blocks()[block];
      do ++row_;
      while (row_ < group_.row_count && joins(run));
      run.row_count = row_ - run.first_row;
      return true;
    }
    return false;
  }

 private:
  // These three are about the current row in the current segment.
  COPPICE_INLINE const int* blocks() const { return group_.tables[row_] + left_.begin * kSegmentBlocks; }

  COPPICE_INLINE int block_count() const {
    const int position = group_.rows[row_].position;
    if (window_start(position, window_) / kSegmentTokens > left_.begin) return 0;
    return lesser(kSegmentBlocks, position / kBlockTokens + 1 - left_.begin * kSegmentBlocks);
  }

  COPPICE_INLINE bool joins(const AttentionRun& run) const {
    if (block_count() != run.block_count) return false;
    for (int block = 0; block < run.block_count; ++block) {
      if (blocks()[block] != run.blocks[block]) return false;
    }
    return true;
  }

  AttentionGroup group_;
  int window_;
  SegmentRange left_;
  int row_ = 0;
};

}  // namespace coppice
