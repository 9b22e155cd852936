// How the threads of one parallel_for() find its tasks and learn that all are done. Which threads come is
// the pool's affair.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <utility>

#include "core/thread_pool.h"

namespace coppice {

// Keeps apart what different threads write. Intel fetches lines in pairs, and Apple's are this long.
constexpr size_t kContentionBytes = 128;

// Each of `threads` seats has a range of consecutive tasks. Seat 0 is the caller's.
struct Job {
  TaskFunction function;
  const void* context;
  int task_count;
  int threads;       // at most task_count, so that no range is empty
  int first_worker;  // who has seat 1
  int caller_cpu;
  uint64_t id = 0;  // from post()
};

// Calls a worker away, between two tasks, once a counter has moved on.
struct Recall {
  const std::atomic<uint32_t>& counter;
  uint32_t seen;

  bool is_due() const { return counter != seen; }
};

// Holds one caller's jobs, one after another.
//
// A thread runs its own range and then helps with the nearest that have tasks left. Seats form a tree of
// groups of eight, which record the members whose tasks are all claimed and count the finished tasks, so a
// thread finds work, or that none is left, in a few reads, and few threads write any one line.
//
// Nobody waits for a thread that holds no task, so a worker may be any number of jobs behind. That is safe
// because its claims fail, and only a thread that holds a task, which keeps the job from ending, writes
// anything else.
class JobSlot {
 public:
  // For the caller, in this order, with work() in between.
  Job post(Job job);
  bool is_finished(const Job& job) const { return groups_[kRoot].finished == job.task_count; }
  std::exception_ptr take_failure() { return std::exchange(failure_, nullptr); }

  // The latest job, which may be over. Nothing while the next is being posted.
  std::optional<Job> read() const;
  void prefetch() const { __builtin_prefetch(&posted_); }
  bool has_unclaimed_tasks(const Job& job) const;
  // Runs tasks until all are claimed, and returns true, or until the recall is due.
  bool work(const Job& job, int seat, const Recall* recall = nullptr);

 private:
  class Search;
  static constexpr int kRoot = 0;  // in groups_

  // The job's id plus the tasks claimed. Ids rise by the longest range, so a lower value means that none is
  // claimed, and no job has to reset the seats.
  struct alignas(kContentionBytes) Seat {
    std::atomic<uint64_t> ticket{0};
  };

  struct alignas(kContentionBytes) Group {
    std::atomic<uint64_t> claimed{0};  // id << 8 | a bit for each member that has no task left to claim
    std::atomic<int> finished{0};      // tasks; 0 when a job begins
  };

  // A sequence lock: `id` is 0 while the rest changes.
  struct alignas(kContentionBytes) Posted {
    std::atomic<uint64_t> id{0};
    std::atomic<TaskFunction> function{nullptr};
    std::atomic<const void*> context{nullptr};
    std::atomic<int> task_count{0};
    std::atomic<int> threads{0};
    std::atomic<int> first_worker{0};
    std::atomic<int> caller_cpu{0};
  };

  Posted posted_;
  Seat seats_[kMaxThreads];
  Group groups_[kMaxThreads / 4];
  uint64_t next_id_ = 1;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  int failed_task_ = 0;
};

}  // namespace coppice
