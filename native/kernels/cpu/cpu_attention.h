// The operations of Backend and of TrainingOps that touch the KV cache.
#pragma once

#include <map>
#include <utility>

#include "kernels/backend.h"
#include "kernels/cpu/attention_schedule.h"
#include "kernels/cpu/attention_waves.h"
#include "kernels/cpu/kernel_table.h"

namespace coppice::cpu {

// A step's plans, by window and query heads for each KV head. The first layer that needs one builds it.
template <class Plan>
class LayerPlans {
 public:
  void expire() {
    for (auto& [key, entry] : entries_) entry.is_current = false;
  }

  template <class Build>
  const Plan& get(int window, int heads_per_kv, const Build& build) {
    Entry& entry = entries_[{window, heads_per_kv}];
    if (!entry.is_current) build(entry.plan);
    entry.is_current = true;
    return entry.plan;
  }

 private:
  struct Entry {
    Plan plan;
    bool is_current = false;
  };

  std::map<std::pair<int, int>, Entry> entries_;
};

class ForwardAttention {
 public:
  ForwardAttention(const KernelTable& kernels, int threads) : kernels_(kernels), threads_(threads) {}

  void prepare(const StepLayout& step);
  void write_kv(const KvCache& cache, int layer, const Rows& keys, const Rows& values) const;
  void copy_kv(const KvCache& cache, int layer) const;
  void run(const KvCache& cache, int layer, const AttentionParams& params, const Rows& queries,
           const Rows& out);

 private:
  const KernelTable& kernels_;
  int threads_;
  StepLayout step_;
  AttentionPlan plan_;
  LayerPlans<AttentionSchedule> schedules_;
};

class BackwardAttention {
 public:
  BackwardAttention(const KernelTable& kernels, int threads) : kernels_(kernels), threads_(threads) {}

  void prepare(std::span<const PathSpan> spans);
  void run(const KvCache& cache, int layer, const AttentionParams& params,
           const AttentionGradients& gradients);

 private:
  const KernelTable& kernels_;
  int threads_;
  std::span<const PathSpan> spans_;
  LayerPlans<AttentionWaves> waves_;
};

}  // namespace coppice::cpu
