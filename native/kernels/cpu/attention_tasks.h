// The work of attention's forward pass. A "query" is one query head of one row. For each KV head they are
// counted row by row, then head by head.
#pragma once

#include <cstddef>

#include "kernels/attention_runs.h"

namespace coppice::cpu {

// A group that is too much for one thread takes two passes. The first divides its scores by segment, and
// leaves them in the workspace. The second divides its outputs by dimension and by query.
enum class AttentionPass : uint8_t { kWhole, kScores, kOutputs };

// Done once for each KV head.
struct AttentionTask {
  AttentionPass pass;
  AttentionGroup group;
  SegmentRange segments;
  int first_query;  // of the group's
  int query_count;
  int first_vec;  // of the head's dimensions, 16 at a time
  int vec_count;
  // Of its first segment's scores, within a KV head's share of the workspace. A group's are
  // [segment][block][query][16].
  size_t offset;
};

// Tasks that may run at once.
struct AttentionWork {
  const AttentionTask* tasks;
  int task_count;
  size_t head_floats;  // a KV head's share of the workspace
  float* workspace;
};

}  // namespace coppice::cpu
