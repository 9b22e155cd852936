#include "engine/cache_forecast.h"

#include <algorithm>
#include <numeric>

#include "core/inline.h"

namespace coppice {
namespace {

int full_blocks(const Path& path) { return path.length / kBlockTokens; }

}  // namespace

CacheForecast::CacheForecast(int capacity_blocks, int max_length)
    : capacity_(static_cast<float>(capacity_blocks) * kBlockTokens), endings_(Periods::of(max_length) + 1) {}

void CacheForecast::clear() {
  std::fill_n(endings_.begin(), periods_used_, Ending{});
  periods_used_ = 0;
  stretches_.clear();
  indexed_ = 0;
}

void CacheForecast::add(const Path& path, int length, const PerScenario<int>& growth) {
  PerScenario<int> periods;
  std::ranges::transform(growth, periods.begin(), Periods::of);
  periods_used_ = std::max(periods_used_, std::ranges::max(periods) + 1);

  const int shared = share_blocks(path, periods);
  if (const int end = length / kBlockTokens; end > shared)
    stretches_.push_back({&path, shared, end, periods});
  last_own_ = length - shared * kBlockTokens;
  last_growth_ = growth;
  const int with_slack = last_own_ + kBlockTokens / 2;  // the last block is half full on average
  for (int i = 0; i < kScenarios; ++i) {
    Ending& ending = endings_[periods[i]];
    ++ending.sequences[i];
    ending.tokens_now[i] += static_cast<float>(with_slack);
    ending.tokens_then[i] += static_cast<float>(round_up(last_own_ + growth[i], kBlockTokens));
  }
}

// Keeps the blocks that earlier sequences have too until `periods` at least, and returns their number.
int CacheForecast::share_blocks(const Path& path, const PerScenario<int>& periods) {
  int depth = 0;
  while (Stretch* stretch = find_stretch(path, depth)) {
    const Path& other = *stretch->path;
    const int limit = std::min({stretch->end, full_blocks(other), full_blocks(path)});
    int end = depth + 1;  // Paths that part never meet again, so their last common block can be bisected.
    for (int high = limit; end < high;) {
      const int middle = std::midpoint(end, high);
      if (path.blocks[middle] == other.blocks[middle]) {
        end = middle + 1;
      } else {
        high = middle;
      }
    }
    const Stretch rest{&other, end, stretch->end, stretch->last_period};
    stretch->end = end;
    count_blocks(depth - end, stretch->last_period);
    for (int i = 0; i < kScenarios; ++i)
      stretch->last_period[i] = std::max(stretch->last_period[i], periods[i]);
    count_blocks(end - depth, stretch->last_period);
    if (rest.first < rest.end) stretches_.push_back(rest);
    depth = end;
  }
  return depth;
}

// The one that begins with the path's block at `depth`, or null.
CacheForecast::Stretch* CacheForecast::find_stretch(const Path& path, int depth) {
  if (depth >= full_blocks(path)) return nullptr;
  index_stretches();
  const size_t block = path.blocks[depth];
  if (block >= stretch_at_block_.size() || stretch_at_block_[block] >= stretches_.size()) return nullptr;
  Stretch& stretch = stretches_[stretch_at_block_[block]];
  const bool is_current = stretch.first == depth && depth < full_blocks(*stretch.path) &&
                          stretch.path->blocks[depth] == path.blocks[depth];
  return is_current ? &stretch : nullptr;
}

// Left until they are looked for, since a sequence gets its blocks only after it has been added.
void CacheForecast::index_stretches() {
  for (; indexed_ < stretches_.size(); ++indexed_) {
    const Stretch& stretch = stretches_[indexed_];
    if (stretch.first >= full_blocks(*stretch.path)) continue;
    const size_t block = stretch.path->blocks[stretch.first];
    if (block >= stretch_at_block_.size()) stretch_at_block_.resize(block + 1);
    stretch_at_block_[block] = indexed_;
  }
}

void CacheForecast::count_blocks(int blocks, const PerScenario<int>& periods) {
  const auto tokens = static_cast<float>(blocks * kBlockTokens);
  for (int i = 0; i < kScenarios; ++i) {
    endings_[periods[i]].tokens_now[i] += tokens;
    endings_[periods[i]].tokens_then[i] += tokens;
  }
}

// What ends in a period counts throughout it, so no peak is missed.
CacheForecast::Risk CacheForecast::risk() const {
  PerScenario<float> sequences{};  // that outlast the period
  PerScenario<float> tokens_now{};
  PerScenario<float> lost{};
  PerScenario<float> peak{};
  const auto own = static_cast<float>(last_own_);
  for (int period = periods_used_; period-- > 0;) {
    const Ending& ending = endings_[period];
    const auto first_step = static_cast<float>(Periods::start(period));
    const auto last_step = static_cast<float>(Periods::start(period + 1) - 1);
    for (int i = 0; i < kScenarios; ++i) {
      const auto growth = static_cast<float>(last_growth_[i]);
      const float all = tokens_now[i] + sequences[i] * last_step + ending.tokens_then[i];
      const float used = growth >= first_step ? all : 0;
      peak[i] = std::max(peak[i], used);
      lost[i] = std::max(lost[i], std::min(used - capacity_, own + std::min(growth, last_step) + 1));
      sequences[i] += ending.sequences[i];
      tokens_now[i] += ending.tokens_now[i];
    }
  }
  const auto overflows = std::ranges::count_if(lost, [](float tokens) { return tokens > 0; });
  return {static_cast<float>(overflows) / kScenarios, mean_of(lost), mean_of(peak), own};
}

}  // namespace coppice
