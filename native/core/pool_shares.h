// Which of the pool's workers each of its callers gets.
#pragma once

#include <chrono>
#include <thread>
#include <vector>

namespace coppice {

// Long enough to bridge the gap between two kernels of a step. An idle worker spins for so long, and an
// idle caller keeps its share for no longer.
constexpr std::chrono::microseconds kKernelGap{200};

// Callers get separate workers. Taking turns on the same ones would starve short jobs beside long tasks.
// Together, callers and workers are no more than the cores, or than the most that one caller asks for; if
// that is too few, each caller gets workers in proportion to what it asks for. For one thread at a time.
class PoolShares {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct Share {
    int caller;  // a small index that no other running job has
    int first_worker;
    int workers;
  };

  // A caller that is alone never reads the clock.
  explicit PoolShares(int cores, Time (*now)() = std::chrono::steady_clock::now) : cores_(cores), now_(now) {}

  Share begin(std::thread::id thread, int workers);
  void end(const Share& share);

 private:
  struct Caller {
    std::thread::id thread;
    int workers = 0;  // the most that it has asked for since `since`, so that shares stay put; 0 once gone
    bool is_running = false;
    Time since;
    Time until;  // unless it is running
  };

  Caller& find(std::thread::id thread);
  int present() const;

  int cores_;
  Time (*now_)();
  std::vector<Caller> callers_;
};

}  // namespace coppice
