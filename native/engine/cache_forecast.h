#pragma once

#include <vector>

#include "engine/prefix_tree.h"
#include "engine/scenarios.h"

namespace coppice {

// How full the cache gets in each scenario if a set of sequences runs to its end, a token a step, and no
// other starts. A shared block counts once, until the last sequence that has it ends. Sizes are in tokens.
class CacheForecast {
 public:
  // Means over the scenarios, for the sequence that was added last and while it runs.
  struct Risk {
    float chance;  // that the cache overflows
    float lost;    // of its tokens, if it is the one to give way
    float peak;    // of the whole cache
    float own;     // its tokens now that no earlier sequence has
  };

  CacheForecast(int capacity_blocks, int max_length);

  void clear();
  // A sequence of `length` tokens, of which `path` has the first, and which ends after `growth` more. The
  // path is borrowed until clear(), and may only grow meanwhile.
  void add(const Path& path, int length, const PerScenario<int>& growth);
  Risk risk() const;

 private:
  using Periods = LogBins<3>;  // of steps from now
  // What ends in a period.
  struct Ending {
    PerScenario<float> sequences;
    PerScenario<float> tokens_now;
    PerScenario<float> tokens_then;
  };
  // Blocks [first, end) of a path, which the same sequences have.
  struct Stretch {
    const Path* path;
    int first;
    int end;
    PerScenario<int> last_period;
  };

  int share_blocks(const Path& path, const PerScenario<int>& periods);
  Stretch* find_stretch(const Path& path, int depth);
  void index_stretches();
  void count_blocks(int blocks, const PerScenario<int>& periods);

  float capacity_;
  std::vector<Ending> endings_;  // by period
  int periods_used_ = 0;
  std::vector<Stretch> stretches_;
  size_t indexed_ = 0;
  std::vector<size_t> stretch_at_block_;  // by its first block; entries may be stale
  int last_own_ = 0;
  PerScenario<int> last_growth_{};
};

}  // namespace coppice
