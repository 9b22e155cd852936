#include "core/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace coppice {
namespace {

// Long enough to bridge the gap between two kernels of a step; an idle worker then sleeps.
constexpr std::chrono::microseconds kSpinTime{200};

constexpr int kUnknownCore = -1;

int current_core() {
#ifdef __linux__
  return sched_getcpu();
#else
  return kUnknownCore;
#endif
}

// Spins until ready() holds or kSpinTime is up, and says which. Beside busy processes, the thread that is
// waited for may be queued on this very core, and then it gets its turn. Yielding at other times would hand a
// whole time slice to those processes.
template <class Ready, class RanOn>
bool spin_until(const Ready& ready, const RanOn& partner_ran_on) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int spin = 0; spin < 32; ++spin) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      __asm__ volatile("yield");
#endif
    }
    if (const int core = current_core(); core != kUnknownCore && partner_ran_on(core))
      std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// Where one thread waits for a condition on sequentially consistent atomics: spinning first, then asleep.
class Waiter {
 public:
  template <class Ready, class RanOn>
  void wait(const Ready& ready, const RanOn& partner_ran_on) {
    if (spin_until(ready, partner_ran_on)) return;
    std::unique_lock lock(mutex_);
    asleep_ = true;
    wakeup_.wait(lock, ready);
    asleep_ = false;
  }

  // Call after making the condition true.
  void notify() {
    if (!asleep_) return;
    mutex_.lock();  // The waiter is now either inside wait() or past it.
    mutex_.unlock();
    wakeup_.notify_one();
  }

 private:
  std::atomic<bool> asleep_{false};
  std::mutex mutex_;
  std::condition_variable wakeup_;
};

// Each thread starts on its own range of tasks, then helps with the others'. Nobody waits for a thread
// that has not claimed a task, so one that is asleep or descheduled costs only its share of the speed.
class ThreadPool {
 public:
  // False if another caller holds the pool.
  bool try_run(int task_count, int threads, TaskFunction function, const void* context) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    threads = start_workers(threads);
    function_ = function;
    context_ = context;
    unfinished_ = task_count;
    threads_ = threads;
    for (int seat = 0; seat < threads; ++seat) {
      const uint64_t first = static_cast<uint64_t>(task_count) * seat / threads;
      const uint64_t end = static_cast<uint64_t>(task_count) * (seat + 1) / threads;
      seats_[seat].range = (end << 32) | first;
    }
    for (int seat = 1; seat < threads; ++seat) {
      ++seats_[seat].invitations;
      seats_[seat].waiter.notify();
    }
    work(0);
    seats_[0].waiter.wait([this] { return unfinished_ == 0; },
                          [&](int core) {
                            return std::any_of(seats_ + 1, seats_ + threads,
                                               [core](const Seat& seat) { return seat.ran_on(core); });
                          });

    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  struct Seat {                                  // Seat 0 is the caller's.
    alignas(64) std::atomic<uint64_t> range{0};  // end << 32 | next
    alignas(64) std::atomic<uint32_t> invitations{0};
    Waiter waiter;
    alignas(64) std::atomic<int> last_core{kUnknownCore};

    bool ran_on(int core) const { return last_core.load(std::memory_order_relaxed) == core; }
  };

  // Returns how many seats are taken: fewer than asked for if the system refuses more threads.
  int start_workers(int threads) {
    try {
      for (; started_ < threads; ++started_) std::thread(&ThreadPool::serve, this, started_).detach();
    } catch (const std::system_error&) {
      return started_;
    }
    return threads;
  }

  [[noreturn]] void serve(int seat) {
    for (uint32_t answered = 0;;) {
      seats_[seat].waiter.wait([&] { return seats_[seat].invitations != answered; },
                               [this](int core) { return seats_[0].ran_on(core); });
      answered = seats_[seat].invitations;
      work(seat);
    }
  }

  // A job cannot end while a claimed task is unfinished, so function_ and context_ are safe to read after
  // a claim, however late the worker arrives.
  void work(int seat) {
    const int threads = threads_;
    if (seat >= threads) return;
    if (const int core = current_core(); !seats_[seat].ran_on(core)) seats_[seat].last_core = core;
    int finished = 0;
    for (int offset = 0; offset < threads; ++offset) {
      std::atomic<uint64_t>& range = seats_[(seat + offset) % threads].range;
      for (uint64_t seen = range; static_cast<uint32_t>(seen) < seen >> 32;) {
        if (!range.compare_exchange_weak(seen, seen + 1)) continue;
        run_task(static_cast<int>(static_cast<uint32_t>(seen++)));
        ++finished;
      }
    }
    if (finished > 0 && unfinished_.fetch_sub(finished) == finished) seats_[0].waiter.notify();
  }

  void run_task(int task) {
    try {
      function_(context_, task);
    } catch (...) {
      const std::lock_guard lock(failure_mutex_);
      failure_ = std::current_exception();
    }
  }

  Seat seats_[kMaxThreads];
  std::atomic<bool> busy_{false};
  std::atomic<int> threads_{0};
  std::atomic<int> unfinished_{0};
  int started_ = 1;
  TaskFunction function_ = nullptr;
  const void* context_ = nullptr;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

std::atomic<TaskRunner> diverted_to{nullptr};

}  // namespace

void divert_tasks(TaskRunner runner) { diverted_to = runner; }

void run_tasks(int task_count, int threads, TaskFunction function, const void* context, const char* caller) {
  if (const TaskRunner runner = diverted_to) return runner(task_count, function, context, caller);
  // Never destroyed: other threads may still be using it while the process exits.
  static auto* const pool = new ThreadPool;
  threads = std::min({threads, task_count, kMaxThreads});
  if (threads > 1 && pool->try_run(task_count, threads, function, context)) return;
  for (int task = 0; task < task_count; ++task) function(context, task);
}

}  // namespace coppice
