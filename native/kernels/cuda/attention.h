#pragma once

#include <span>
#include <vector>

#include "core/views.h"
#include "kernels/attention_plan.h"
#include "kernels/cuda/kv_layout.h"
#include "kernels/cuda/queue.h"
#include "kernels/layers.h"

namespace coppice::cuda {

// One step's attention plan, on the device. Built once a step, used by every layer with its window.
class Attention {
 public:
  void prepare(Arena& arena, std::span<const SequenceSpan> spans, const KvLayout& layout, int window);
  // Takes the segments in rounds if their partial results would exceed `partial_bytes`.
  void run(Arena& arena, size_t partial_bytes, const KvLayer& cache, const AttentionParams& params,
           const Rows& queries, const Rows& out) const;

 private:
  AttentionPlan plan_;
  std::span<const AttentionRow> rows_;
  std::span<const AttentionRun> runs_;  // in order of position; first_row counts from the start of rows_
  int first_segment_ = 0;               // that any row sees
  std::vector<int> first_runs_;         // for each segment from that one on, and one past the last
};

}  // namespace coppice::cuda
