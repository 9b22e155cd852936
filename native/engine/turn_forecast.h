#pragma once

#include <deque>
#include <vector>

#include "engine/scenarios.h"
#include "engine/sequence.h"

namespace coppice {

// Learns whether finished samples come back as the start of a later prompt, as an episode's turns do. Their
// blocks are then not free for long, and the cache must hold whole episodes.
class TurnForecast {
 public:
  explicit TurnForecast(int max_length) : max_length_(max_length) {}

  // A sample that may come back, and what it alone had in the cache.
  struct Away {
    uint64_t hash = 0;
    int64_t step = 0;
    int64_t seniority = 0;
    int length = 0;
    int drawn = 0;
    int own_tokens = 0;
  };

  void leave(const Sequence& sequence, int own_tokens, int64_t step);
  // Whether the group continues a sample that left. Its sequences then get that one's seniority.
  bool arrive(SequenceGroup& group, int64_t step);

  // For those that have been away twice as long as a return takes.
  void stop_expecting(int64_t step);

  bool expects_returns() const { return returns_ > kRare * departures_; }
  // Adds the tokens of later turns, for a sequence that has `length` before `growth`.
  void add_later_turns(uint64_t key, int length, PerScenario<int>& growth) const;

  // Calls visit(away) for those that are still expected.
  template <class Visit>
  void for_each_expected(const Visit& visit) const {
    for (const Departure& departure : recent_) {
      if (const Away& away = away_[departure.hash % kPlaces]; away.hash == departure.hash) visit(away);
    }
  }

 private:
  static constexpr size_t kPlaces = 1 << 14;
  static constexpr float kRare = 0.05F;
  struct Departure {
    uint64_t hash;
    int64_t step;
  };

  void update_quantiles();

  int max_length_;
  std::vector<Away> away_;  // by hash; a collision forgets the earlier one
  std::deque<Departure> recent_;
  // Sums that fade.
  float departures_ = 0;
  float returns_ = 0;
  float turn_tokens_ = 0;
  float steps_away_ = 0;
  PerScenario<int> later_tokens_{};  // quantiles
};

}  // namespace coppice
