#pragma once

#include <cstdint>
#include <span>

#include "engine/cache_forecast.h"
#include "engine/length_forecast.h"
#include "engine/turn_forecast.h"

namespace coppice {

// The work that could start if the cache were no limit.
struct Backlog {
  int sequences;
  int64_t most_tokens;  // that all who wait may draw
};

// Decides how many sequences run, from a forecast of the cache. It never affects a result.
//
// - A sequence starts if little of its work is likely to be lost to an overflow.
// - Sequences of about one length start at even intervals if they do not all fit. Started together they would
//   all peak together, and leave the cache half empty on average.
// - While lengths are a guess, everything starts until a part of the cache is full.
// - If the forecast worsens, the youngest stop before they have more to lose.
class Admission {
 public:
  using Running = std::span<Sequence* const>;  // oldest first

  Admission(const BlockPool& pool, int max_length);

  // Returns whether the group is a later turn of a sample that finished.
  bool arrive(SequenceGroup& group, size_t running, size_t waiting);
  // With its path, once it has finished. It may never have run.
  void leave(Sequence& sequence);

  // Returns how many of `running` should go on.
  size_t begin_step(Running running);
  // False if admit() would refuse anybody.
  bool is_open(Running running) const;
  // For a sequence that has followed the tree, and lacks `blocks` for its inputs. If true, it must run next.
  bool admit(Sequence& sequence, int blocks, Running running, Backlog backlog);

  // A waiting sequence had to give one up.
  void lose_block() { loss_debt_ += kBlockTokens; }

  LengthForecast& lengths() { return lengths_; }
  // Whether the cache has held somebody back since the engine was last idle.
  bool is_tight() const { return is_tight_; }

 private:
  bool needs_no_forecast(const Sequence& last, int blocks, Running running);
  bool accepts_risk(const Sequence& sequence, Running running, Backlog backlog);
  bool is_doomed(Running running);
  void forecast(Running running);
  PerScenario<int> growth_of(const Sequence& sequence);
  float capacity() const { return static_cast<float>(pool_.capacity()) * kBlockTokens; }

  const BlockPool& pool_;
  LengthForecast lengths_;
  TurnForecast turns_;
  CacheForecast cache_;
  int64_t step_ = 0;
  bool is_tight_ = false;
  int64_t starts_ = 0;
  int64_t retry_step_ = 0;     // after a refusal
  size_t refused_beside_ = 0;  // how many were running
  float loss_debt_ = 0;        // tokens lost beyond the budget
  float pace_debt_ = 0;        // in tokens times steps, of which each step pays off the cache's capacity

  // How many of the running sequences these cover. Every step begins with none.
  size_t forecast_count_ = 0;
  size_t bounded_count_ = 0;
  int64_t most_new_blocks_ = 0;
};

}  // namespace coppice
