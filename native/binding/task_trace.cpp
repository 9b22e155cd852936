// For bench/parallelism.ts: the tasks that each kernel would hand to the pool, and what they cost.
#include <ctime>
#include <mutex>
#include <utility>
#include <vector>

#include "binding/exports.h"
#include "binding/values.h"
#include "core/thread_pool.h"

namespace coppice::binding {
namespace {

struct TracedJob {
  const char* caller;
  int tasks;
  double seconds;
};

std::mutex trace_mutex;
std::vector<TracedJob> traced_jobs;

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

void run_traced(int task_count, TaskFunction function, const void* context, const char* caller) {
  const double start = thread_seconds();
  for (int task = 0; task < task_count; ++task) function(context, task);
  const double seconds = thread_seconds() - start;
  const std::lock_guard lock(trace_mutex);
  traced_jobs.push_back({caller, task_count, seconds});
}

// Until stopTaskTrace(), every kernel of the process runs on its caller's thread alone.
Napi::Value start_task_trace(const Napi::Object& arguments) {
  divert_tasks(run_traced);
  return arguments.Env().Undefined();
}

Napi::Value stop_task_trace(const Napi::Object& arguments) {
  divert_tasks(nullptr);
  const std::lock_guard lock(trace_mutex);
  Napi::Array jobs = Napi::Array::New(arguments.Env());
  for (const auto& [caller, tasks, seconds] : std::exchange(traced_jobs, {})) {
    Napi::Object job = Napi::Object::New(arguments.Env());
    job.Set("caller", caller);
    job.Set("tasks", tasks);
    job.Set("seconds", seconds);
    jobs.Set(jobs.Length(), job);
  }
  return jobs;
}

}  // namespace

void export_task_trace(Napi::Object exports) {
  export_function(exports, "startTaskTrace", start_task_trace);
  export_function(exports, "stopTaskTrace", stop_task_trace);
}

}  // namespace coppice::binding
