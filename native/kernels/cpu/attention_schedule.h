#pragma once

#include <vector>

#include "core/memory.h"
#include "kernels/attention_plan.h"
#include "kernels/cpu/attention_tasks.h"

namespace coppice::cpu {

// Divides a step's attention among threads. Used by every layer with its window. No result depends on it.
class AttentionSchedule {
 public:
  // Borrows the plan's rows.
  void build(const AttentionPlan& plan, const KvShape& shape, int heads_per_kv, int window, int threads);
  // To be run in this order. The first is often empty.
  AttentionWork scores() const { return work_of(score_tasks_); }
  AttentionWork outputs() const { return work_of(output_tasks_); }

 private:
  AttentionWork work_of(const std::vector<AttentionTask>& tasks) const {
    return {tasks.data(), static_cast<int>(tasks.size()), head_floats_,
            static_cast<float*>(workspace_.get())};
  }
  void add_in_two_passes(const AttentionTask& whole, int parts);

  std::vector<AttentionTask> score_tasks_;
  std::vector<AttentionTask> output_tasks_;
  size_t head_floats_ = 0;
  Buffer workspace_;
  size_t workspace_floats_ = 0;
};

}  // namespace coppice::cpu
