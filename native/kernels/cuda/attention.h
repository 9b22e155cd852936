#pragma once

#include <span>
#include <vector>

#include "core/views.h"
#include "kernels/attention_plan.h"
#include "kernels/cuda/queue.h"

namespace coppice::cuda {

// One step's attention plan, on the device. Built once a step, used by every layer.
class Attention {
 public:
  explicit Attention(size_t partial_bytes) : partial_bytes_(partial_bytes) {}

  void prepare(Arena& arena, std::span<const SequenceSpan> spans, const KvLayout& layout);
  void run(Arena& arena, const KvLayer& cache, const Rows& queries, const Rows& out) const;

 private:
  size_t partial_bytes_;
  AttentionPlan plan_;
  std::span<const AttentionRow> rows_;
  std::span<const AttentionRun> runs_;  // in order of position; first_row counts from the start of rows_
  std::vector<int> first_runs_;         // [segment + 1]
};

}  // namespace coppice::cuda
