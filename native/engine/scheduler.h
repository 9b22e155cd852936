#pragma once

#include <cstdint>
#include <deque>
#include <unordered_map>
#include <vector>

#include "engine/prefix_tree.h"
#include "engine/step.h"

namespace coppice {

struct SchedulerLimits {
  int step_rows = 512;
  int running_sequences = 256;
};

struct SchedulerCounts {
  int64_t prefilled_tokens = 0;   // given tokens that were computed
  int64_t cached_tokens = 0;      // given tokens that did not have to be
  int64_t recomputed_tokens = 0;  // computed again after a preemption
  int64_t preemptions = 0;
};

// Continuous batching, oldest sequence first. Prefill and decode are the same thing here: a sequence gets
// rows for whichever of its inputs the cache lacks. When blocks run out the youngest give theirs up, so
// the oldest always advances.
class Scheduler {
 public:
  Scheduler(int capacity_blocks, SchedulerLimits limits) : limits_(limits), tree_(capacity_blocks) {}

  // The sequence must fit the cache by itself, and outlive its retirement.
  void add(Sequence* sequence) { waiting_.push_back(sequence); }
  bool idle() const { return running_.empty() && waiting_.empty(); }

  // Has at least one row unless idle(). The caller runs it, then calls retire().
  const Step& schedule();

  // Lets go of the sequences that have finished, and appends them to `retired`.
  // Waiting ones finish only by being cancelled, so they are looked at only on request.
  void retire(bool waiting_too, std::vector<Sequence*>& retired);

  // Forgets every sequence and all of the cache, after a step that did not complete.
  void reset();

  // Between steps. The running sequences compute theirs again.
  void drop_cache();
  void evict_idle() { tree_.evict_idle(); }
  void verify() const;

  const BlockPool& pool() const { return tree_.pool(); }
  const SchedulerCounts& counts() const { return counts_; }
  size_t running() const { return running_.size(); }
  size_t waiting() const { return waiting_.size(); }

 private:
  int rows_left() const { return limits_.step_rows - step_.row_count(); }
  bool admit();
  bool advance(size_t index);
  void preempt_youngest();
  void add_rows(Sequence& sequence, int first, int end, int first_uncached);
  void request_logits(Sequence& sequence, int row);
  void count(Sequence& sequence, int first, int end);

  SchedulerLimits limits_;
  PrefixTree tree_;
  std::vector<Sequence*> running_;  // oldest first, and older than all that wait
  std::deque<Sequence*> waiting_;
  SchedulerCounts counts_;

  Step step_;
  std::unordered_map<int64_t, int> row_at_slot_;
  std::vector<int> output_of_row_;  // -1 until somebody reads the row
};

}  // namespace coppice
