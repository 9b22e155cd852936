#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "engine/length_forecast.h"

namespace coppice {

// The sequences that are not running, in the order in which they start.
//
// First come those that hold blocks: the preempted, and an episode's later turns, by seniority. Then come new
// requests, burst by burst. Within a burst the longest go first, so that they do not end alone. Nobody
// starves: only its own burst, which is bounded, and a bounded number of later turns go ahead of a request.
class WaitingQueue {
 public:
  // Borrows `lengths`. `max_running` sets the scale of the bounds.
  WaitingQueue(LengthForecast& lengths, int max_running);

  void add(SequenceGroup& group, int64_t step);
  void add_holder(Sequence& sequence);

  // `probe_tokens` is how much of the cache may go to the prompts of groups that send one sample ahead, to
  // learn their length. Both need size() > 0.
  Sequence& front(int64_t step, int64_t probe_tokens);
  // Both are about what front() just returned.
  bool is_front_a_holder() const { return source_ == Source::kHolders; }
  void pop();

  // The holder that would start last, or null. Demote it once it has no blocks left.
  Sequence* last_holder() const { return holders_.empty() ? nullptr : holders_.back(); }
  void demote_last_holder();
  const std::deque<Sequence*>& holders() const { return holders_; }

  // Moves those that were cancelled to `finished`.
  void remove_finished(std::vector<Sequence*>& finished);
  void clear();

  size_t size() const { return size_; }
  int64_t most_tokens() const { return most_tokens_; }  // that they may draw

 private:
  // A group's sequences from `next` on.
  struct Entry {
    SequenceGroup* group;
    size_t next = 0;
    float length = 0;
    bool is_starting = false;  // beyond a probe

    bool skip_finished();
  };
  struct Burst {
    std::deque<Entry> entries;
    int64_t first_step;
    size_t sequences = 0;  // that ever joined
    int64_t prompt_tokens = 0;
    int64_t ranked_step = -1;
    size_t probed = 0;  // entries, from the front
  };
  enum class Source : uint8_t { kHolders, kDemoted, kBurst };

  void count(const Sequence& sequence, int sign);
  size_t choose_entry(Burst& burst, int64_t step, int64_t probe_tokens);

  LengthForecast& lengths_;
  size_t max_overtakes_;
  std::deque<Sequence*> holders_;
  std::deque<Sequence*> demoted_;  // holders that have lost all their blocks
  std::deque<Burst> bursts_;
  size_t size_ = 0;
  int64_t most_tokens_ = 0;
  // How many have started since the last one from there.
  size_t ahead_of_demoted_ = 0;
  size_t ahead_of_bursts_ = 0;

  // Where front() found it.
  Source source_ = Source::kHolders;
  size_t entry_ = 0;
  bool is_probe_ = false;
};

}  // namespace coppice
