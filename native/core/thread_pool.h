#pragma once

#include <cstddef>

#include "core/inline.h"

namespace coppice {

constexpr int kMaxThreads = 1024;

using TaskFunction = void (*)(const void* context, int task);
void run_tasks(int task_count, int threads, TaskFunction function, const void* context, const char* caller);

// For profiling: until it is set to null again, `runner` takes the pool's place throughout the process.
// `caller` names the function that called parallel_for() or parallel_rows().
using TaskRunner = void (*)(int task_count, TaskFunction function, const void* context, const char* caller);
void divert_tasks(TaskRunner runner);

// Calls body(0) ... body(task_count - 1) on up to `threads` threads of the process's one pool, the caller
// among them, and returns when all are done. Concurrent callers divide the pool, so no task may wait for
// another. A call from a task that runs beside others stays on its thread. If tasks throw, the first in
// order reaches the caller.
// A thread tends to get consecutive tasks, so a task may prefetch for the next.
template <class Body>
COPPICE_INLINE void parallel_for(int task_count, int threads, const Body& body,
                                 const char* caller = __builtin_FUNCTION()) {
  const TaskFunction call = [](const void* context, int task) { (*static_cast<const Body*>(context))(task); };
  run_tasks(task_count, threads, call, &body, caller);
}

// Calls body(row) for each row, in equal tasks that are large enough to be worth handing over. Each thread
// starts with as many as the others, so it gets the same rows in one kernel as in the next.
template <class Body>
COPPICE_INLINE void parallel_rows(int rows, size_t elements_per_row, int threads, const Body& body,
                                  const char* caller = __builtin_FUNCTION()) {
  constexpr size_t kElementsPerTask = 4096;
  const size_t count = rows;
  const int most =
      static_cast<int>(lesser(count, greater<size_t>(count * elements_per_row / kElementsPerTask, 1)));
  const int task_count = most > threads ? most - most % greater(threads, 1) : most;
  const auto run_rows = [count, task_count, body](int task) {
    const int end = static_cast<int>(count * (task + 1) / task_count);
    for (int row = static_cast<int>(count * task / task_count); row < end; ++row) body(row);
  };
  parallel_for(task_count, threads, run_rows, caller);
}

}  // namespace coppice
