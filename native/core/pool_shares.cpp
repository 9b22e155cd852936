#include "core/pool_shares.h"

#include <algorithm>

namespace coppice {

PoolShares::Share PoolShares::begin(std::thread::id thread, int workers) {
  const Time now = present() > 0 ? now_() : Time{};
  for (Caller& caller : callers_) {
    if (!caller.is_running && caller.until < now) caller.workers = 0;
  }
  Caller& self = find(thread);
  if (self.workers == 0) self.since = now;
  self.thread = thread;
  self.workers = std::max(self.workers, workers);
  self.is_running = true;

  int before = 0;
  int total = 0;
  int threads = cores_;
  for (const Caller& caller : callers_) {
    if (&caller == &self) before = total;
    total += caller.workers;
    threads = std::max(threads, caller.workers + 1);
  }
  const int shared = std::clamp(threads - present(), 0, total);
  const int first = shared * before / total;
  const int end = shared * (before + self.workers) / total;
  return {static_cast<int>(&self - callers_.data()), first, std::min(workers, end - first)};
}

// One who has only looked in keeps its workers idle for no longer than it has used them.
void PoolShares::end(const Share& share) {
  Caller& self = callers_[share.caller];
  self.is_running = false;
  if (present() == 1) {
    self.workers = 0;
    return;
  }
  const Time now = now_();
  self.until = now + std::min<Time::duration>(kKernelGap, now - self.since);
}

PoolShares::Caller& PoolShares::find(std::thread::id thread) {
  auto found = std::ranges::find(callers_, thread, &Caller::thread);
  if (found == callers_.end()) found = std::ranges::find(callers_, 0, &Caller::workers);
  return found == callers_.end() ? callers_.emplace_back() : *found;
}

int PoolShares::present() const {
  return static_cast<int>(
      std::ranges::count_if(callers_, [](const Caller& caller) { return caller.workers > 0; }));
}

}  // namespace coppice
