#pragma once

#include <cstddef>

#include "core/inline.h"

namespace coppice {

constexpr int kMaxThreads = 256;

using TaskFunction = void (*)(const void* context, int task);
void run_tasks(int task_count, int threads, TaskFunction function, const void* context);

// Calls body(0) ... body(task_count - 1) on up to `threads` threads of the process's one pool, the caller
// among them, and returns when all are done. If the pool is busy, the caller does all the work itself.
// A thread tends to get consecutive tasks, so a task may prefetch for the next.
template <class Body>
COPPICE_INLINE void parallel_for(int task_count, int threads, const Body& body) {
  const TaskFunction call = [](const void* context, int task) { (*static_cast<const Body*>(context))(task); };
  run_tasks(task_count, threads, call, &body);
}

// Calls body(row) for each row, in tasks that are large enough to be worth handing over.
template <class Body>
COPPICE_INLINE void parallel_rows(int rows, size_t elements_per_row, int threads, const Body& body) {
  constexpr size_t kElementsPerTask = 8192;
  const int rows_per_task =
      static_cast<int>(ceil_div(kElementsPerTask, greater<size_t>(elements_per_row, 1)));
  const int task_count = static_cast<int>(ceil_div<size_t>(rows, rows_per_task));
  parallel_for(task_count, threads, [&](int task) {
    const int first = task * rows_per_task;
    const int count = lesser(rows_per_task, rows - first);
    for (int row = first; row < first + count; ++row) body(row);
  });
}

}  // namespace coppice
