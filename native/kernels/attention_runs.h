#pragma once

#include "kernels/kv_cache.h"

namespace coppice {

// Attention folds segments at fixed absolute positions, left to right. Sharing changes which queries read
// a segment together, never the arithmetic of one query.
constexpr int kSegmentBlocks = 4;
constexpr int kSegmentTokens = kSegmentBlocks * kBlockTokens;

struct AttentionRow {
  int row;       // in the step's activations
  int position;  // attends to window_start(position, window) ... position
};

// Neighbouring rows of a group that read the same blocks for one segment. Each sees some of the segment.
struct AttentionRun {
  int first_row;  // counted from the start of the group
  int row_count;
  int first_position;
  int block_count;
  int blocks[kSegmentBlocks];
};

// The unit of parallel work, for each KV head. Its runs come in order of position.
struct AttentionGroup {
  int first_row;
  int row_count;
  int first_run;
  int run_count;
};

// A borrowed AttentionPlan.
struct AttentionWork {
  const AttentionRow* rows;
  const AttentionRun* runs;
  const AttentionGroup* groups;
  int group_count;
};

}  // namespace coppice
