#include "core/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "core/job_slot.h"
#include "core/machine.h"
#include "core/pool_shares.h"

namespace coppice {
namespace {

constexpr int kUnknownCpu = -1;
constexpr int kGuestsPerSeat = 8;

int current_cpu() {
#ifdef __linux__
  return sched_getcpu();
#else
  return kUnknownCpu;
#endif
}

// Spins until ready() holds or kKernelGap is over, and says which. Beside busy processes, the thread that is
// waited for may be queued on this very CPU, and then it gets its turn. Yielding at other times would hand a
// whole time slice to those processes.
template <class Ready, class IsShared>
bool spin_until(const Ready& ready, const IsShared& is_shared) {
  if (ready()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kKernelGap;
  do {
    for (int spin = 0; spin < 32; ++spin) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      __asm__ volatile("yield");
#endif
    }
    if (const int cpu = current_cpu(); cpu != kUnknownCpu && is_shared(cpu)) std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// Where one thread sleeps until a condition on sequentially consistent atomics holds.
class alignas(kContentionBytes) Sleeper {
 public:
  template <class Ready>
  void sleep_until(const Ready& ready) {
    std::unique_lock lock(mutex_);
    asleep_ = true;
    wakeup_.wait(lock, ready);
    asleep_ = false;
  }

  bool is_asleep() const { return asleep_; }

  // Call after making the condition true.
  void wake() {
    if (!asleep_) return;
    mutex_.lock();  // The sleeper is now either inside wait() or past it.
    mutex_.unlock();
    wakeup_.notify_one();
  }

 private:
  std::atomic<bool> asleep_{false};
  std::mutex mutex_;
  std::condition_variable wakeup_;
};

// How many workers that are awake were last seen on each CPU. It changes only when one moves, sleeps or
// wakes.
class WorkerCounts {
 public:
  int on(int cpu) const { return counts_[cpu % kMaxThreads].load(std::memory_order_relaxed); }

  void move(int& from, int to) {
    if (from == to) return;
    if (from != kUnknownCpu) --counts_[from % kMaxThreads];
    if (to != kUnknownCpu) ++counts_[to % kMaxThreads];
    from = to;
  }

 private:
  alignas(kContentionBytes) std::atomic<int> counts_[kMaxThreads]{};
};

thread_local bool is_in_pool = false;

// A caller takes its share of the workers, posts its job and invites the first few, each of whom invites a
// few more. An invitation is only a hint: the caller runs whatever nobody else has claimed.
class ThreadPool {
 public:
  void run(int task_count, int threads, TaskFunction function, const void* context) {
    const auto [caller, share] = enter(threads - 1);
    JobSlot& slot = caller->slot;
    const Job job =
        slot.post({function, context, task_count, share.workers + 1, share.first_worker, current_cpu()});
    invite_guests(*caller, job, 0);
    is_in_pool = true;
    slot.work(job, 0);
    is_in_pool = false;
    const auto is_finished = [&] { return slot.is_finished(job); };
    if (!spin_until(is_finished, [this](int cpu) { return awake_.on(cpu) > 0; }))
      caller->sleeper.sleep_until(is_finished);

    const std::exception_ptr failure = slot.take_failure();
    leave(share);
    if (failure) std::rethrow_exception(failure);
  }

 private:
  struct Caller {
    JobSlot slot;
    Sleeper sleeper;
  };

  struct Worker {
    alignas(kContentionBytes) std::atomic<uint32_t> invitations{0};
    std::atomic<uint32_t> passed_on{0};  // the last that it answered in a seat with guests
    std::atomic<Caller*> host{nullptr};  // of the latest
    Sleeper sleeper;

    // The rest is the worker's own.
    uint32_t answered = 0;
    int cpu = kUnknownCpu;
    int caller_cpu = kUnknownCpu;
  };

  // The share has fewer workers if the system refuses more threads.
  std::pair<Caller*, PoolShares::Share> enter(int workers) {
    const std::lock_guard lock(mutex_);
    PoolShares::Share share = shares_.begin(std::this_thread::get_id(), workers);
    try {
      while (std::ssize(callers_) <= share.caller) callers_.push_back(std::make_unique<Caller>());
      for (; started_ < share.first_worker + share.workers; ++started_) {
        workers_[started_] = std::make_unique<Worker>();
        std::thread(&ThreadPool::serve, this, started_).detach();
      }
    } catch (const std::system_error&) {
      share.workers = std::max(0, started_ - share.first_worker);
    } catch (...) {
      shares_.end(share);
      throw;
    }
    return {callers_[share.caller].get(), share};
  }

  void leave(const PoolShares::Share& share) {
    const std::lock_guard lock(mutex_);
    shares_.end(share);
  }

  static int first_guest(int seat) { return seat * kGuestsPerSeat + 1; }

  // A guest that is awake and has not passed on its last invitation is descheduled, or deep in another
  // caller's task. Its own guests do not wait for it.
  void invite_guests(Caller& caller, const Job& job, int seat) {
    for (int guest = first_guest(seat); guest < std::min(first_guest(seat + 1), job.threads); ++guest) {
      Worker& worker = *workers_[job.first_worker + guest - 1];
      worker.host.store(&caller, std::memory_order_release);
      const uint32_t last = worker.invitations++;
      if (worker.sleeper.is_asleep()) {
        worker.sleeper.wake();
      } else if (first_guest(guest) < job.threads && worker.passed_on != last) {
        invite_guests(caller, job, guest);
      }
    }
  }

  [[noreturn]] void serve(int index) {
    is_in_pool = true;
    Worker& self = *workers_[index];
    Caller* host = nullptr;
    Caller* interrupted = nullptr;  // to return to, once those who called it away have no more to do
    const auto is_invited = [&] {
      if (host) host->slot.prefetch();  // The next job is likely there, a moment before its invitation.
      return self.invitations != self.answered;
    };
    const auto is_shared = [&](int cpu) {
      return cpu == self.caller_cpu || awake_.on(cpu) > (cpu == self.cpu ? 1 : 0);
    };
    for (;;) {
      if (!spin_until(is_invited, is_shared) && !interrupted) {
        awake_.move(self.cpu, kUnknownCpu);
        self.sleeper.sleep_until(is_invited);
      }
      const uint32_t latest = self.invitations;
      const bool was_invited = std::exchange(self.answered, latest) != latest;
      host = was_invited ? self.host.load() : interrupted;
      if (!help(*host, index, was_invited)) {
        interrupted = host;
      } else if (interrupted == host) {
        interrupted = nullptr;
      }
    }
  }

  // With the caller's latest job, if that has a seat for this worker. False if it was called away.
  bool help(Caller& caller, int index, bool was_invited) {
    Worker& self = *workers_[index];
    const std::optional<Job> job = caller.slot.read();
    if (!job) return true;
    const int seat = index - job->first_worker + 1;
    if (seat < 1 || seat >= job->threads) return true;
    if (was_invited && first_guest(seat) < job->threads) {
      if (caller.slot.has_unclaimed_tasks(*job)) invite_guests(caller, *job, seat);
      self.passed_on.store(self.answered, std::memory_order_relaxed);
    }
    awake_.move(self.cpu, current_cpu());
    self.caller_cpu = job->caller_cpu;
    const Recall recall{self.invitations, self.answered};
    const bool stayed = caller.slot.work(*job, seat, &recall);
    if (caller.sleeper.is_asleep() && caller.slot.is_finished(*job)) caller.sleeper.wake();
    return stayed;
  }

  std::unique_ptr<Worker> workers_[kMaxThreads];
  WorkerCounts awake_;
  std::mutex mutex_;  // for the rest; workers never take it
  PoolShares shares_{usable_processors().cores};
  std::vector<std::unique_ptr<Caller>> callers_;
  int started_ = 0;
};

// Never destroyed: other threads may still be using it while the process exits. A forked child has none of
// its workers, and starts another.
ThreadPool& process_pool() {
  static std::atomic<ThreadPool*> current{nullptr};
  ThreadPool* pool = current;
  if (pool) return *pool;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { current = nullptr; });
  auto fresh = std::make_unique<ThreadPool>();
  return current.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
}

std::atomic<TaskRunner> diverted_to{nullptr};

}  // namespace

void divert_tasks(TaskRunner runner) { diverted_to = runner; }

void run_tasks(int task_count, int threads, TaskFunction function, const void* context, const char* caller) {
  if (const TaskRunner runner = diverted_to) return runner(task_count, function, context, caller);
  threads = std::min({threads, task_count, kMaxThreads});
  if (threads > 1 && !is_in_pool) return process_pool().run(task_count, threads, function, context);
  for (int task = 0; task < task_count; ++task) function(context, task);
}

}  // namespace coppice
