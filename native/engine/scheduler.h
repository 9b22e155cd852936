#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/admission.h"
#include "engine/prefix_tree.h"
#include "engine/step.h"
#include "engine/waiting_queue.h"

namespace coppice {

// In EngineOptions, 0 leaves a limit to the device.
struct SchedulerLimits {
  int step_rows = 0;
  int running_sequences = 0;
};

struct SchedulerCounts {
  int64_t prefilled_tokens = 0;   // given tokens that were computed
  int64_t cached_tokens = 0;      // given tokens that did not have to be
  int64_t recomputed_tokens = 0;  // computed again after a preemption
  int64_t preemptions = 0;
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;  // drafted ones whose rows gave a draw
};

// Continuous batching, oldest sequence first. Prefill and decode are the same thing here: a sequence gets
// rows for whichever of its inputs the cache lacks. When blocks run out the youngest stop, and give theirs up
// one at a time, so the oldest always advances. Admission and WaitingQueue decide who starts.
class Scheduler {
 public:
  // No sequence grows beyond `max_length` tokens, which must fit the cache.
  Scheduler(int capacity_blocks, int max_length, SchedulerLimits limits);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // The group must have an unfinished sequence, and outlive the retirement of them all.
  void add(SequenceGroup& group);
  bool idle() const { return running_.empty() && waiting_.size() == 0; }

  // Has at least one row unless idle(). The caller runs it, then calls retire().
  const Step& schedule();

  // How many guessed tokens may follow the row of one of the step's requests.
  int draft_room(const LogitsRequest& wanted) const;
  // Adds rows for them to the step, at most rows_left(), and fewer if that would take somebody's blocks.
  void add_draft(Sequence& sequence, std::span<const int> tokens);
  int rows_left() const { return limits_.step_rows - step_.row_count(); }
  bool is_short_of_cache() const { return admission_.is_tight() && waiting_.size() > 0; }

  // Lets go of the sequences that have finished, and appends them to `retired`.
  // Waiting ones finish only by being cancelled, so they are looked at only on request.
  void retire(bool waiting_too, std::vector<Sequence*>& retired);

  // Forgets every sequence and all of the cache, after a step that did not complete.
  void reset();

  // Between steps. The running sequences compute theirs again.
  void drop_cache();
  void evict_idle();  // and what waiting sequences hold
  void verify() const;

  const BlockPool& pool() const { return tree_.pool(); }
  const SchedulerCounts& counts() const { return counts_; }
  size_t running() const { return running_.size(); }
  size_t waiting() const { return waiting_.size(); }

 private:
  struct Draft {
    Sequence* sequence;
    std::vector<int> blocks;  // those of its path, and then the borrowed ones
  };

  bool admit();
  bool advance(size_t index);
  bool make_room(size_t index, int length);
  bool take_from_waiting();
  void preempt_youngest();
  int find_row(KvSlot slot) const;
  void add_span(const Sequence& sequence, int first, int end, std::span<const int> blocks);
  void add_rows(Sequence& sequence, int first, int end, int first_uncached);
  void request_logits(Sequence& sequence, int row);
  void count(Sequence& sequence, int first, int end);
  void settle_drafts();

  SchedulerLimits limits_;
  PrefixTree tree_;
  Admission admission_;
  std::vector<Sequence*> running_;  // in the order in which they started
  WaitingQueue waiting_;
  int64_t steps_ = 0;
  SchedulerCounts counts_;

  Step step_;
  std::vector<Draft> drafts_;
  std::vector<int> row_at_slot_;  // by key; an entry counts only if that row has the key
  std::vector<int> key_of_row_;
  std::vector<int> output_of_row_;  // -1 until somebody reads the row
};

}  // namespace coppice
