// What this machine can do at most, on the pool and the instruction set that the kernels use.
#include <numeric>

#include "binding/exports.h"
#include "binding/values.h"
#include "core/thread_pool.h"

namespace coppice::binding {
namespace {

constexpr int kPeakSteps = 4096;
constexpr int kPeakTasksPerThread = 64;
constexpr size_t kReadTaskFloats = size_t{1} << 18;

template <class Task>
Napi::Value sum_of_tasks(const Napi::Object& arguments, size_t count, const Task& task) {
  std::vector<double> parts(count);
  parallel_for(static_cast<int>(count), threads_for(arguments), [&](int i) { parts[i] = task(i); });
  return Napi::Number::New(arguments.Env(), std::accumulate(parts.begin(), parts.end(), 0.0));
}

// Returns how many operations it did.
Napi::Value run_peak(const Napi::Object& arguments) {
  const cpu::KernelTable& kernels = kernels_for(arguments);
  cpu::PeakKernel* const peaks[] = {kernels.peak_floats, kernels.peak_bf16, kernels.peak_bytes};
  cpu::PeakKernel* const peak = peaks[choice_at<size_t>(arguments, "precision", {"exact", "bf16", "int8"})];
  return sum_of_tasks(arguments, threads_for(arguments) * kPeakTasksPerThread,
                      [&](int) { return peak(kPeakSteps); });
}

// Fills an untouched array with ones, on huge pages as the weights are.
Napi::Value fill_memory(const Napi::Object& arguments) {
  const auto data = span_at<float>(arguments, "data");
  advise_huge_pages(data.data(), data.size_bytes());
  std::ranges::fill(data, 1.0F);
  return arguments.Env().Undefined();
}

// Sums as many whole mebibytes as follow the array's first cache line boundary.
Napi::Value read_memory(const Napi::Object& arguments) {
  const cpu::KernelTable& kernels = kernels_for(arguments);
  const auto whole = span_at<float>(arguments, "data");
  const auto address = reinterpret_cast<uintptr_t>(whole.data());
  const auto data = whole.subspan(std::min(whole.size(), (round_up<size_t>(address, 64) - address) / 4));
  return sum_of_tasks(arguments, data.size() / kReadTaskFloats, [&](int task) {
    return kernels.sum_floats(data.data() + task * kReadTaskFloats, kReadTaskFloats);
  });
}

}  // namespace

void export_ceilings(Napi::Object exports) {
  export_function(exports, "runPeak", run_peak);
  export_function(exports, "fillMemory", fill_memory);
  export_function(exports, "readMemory", read_memory);
}

}  // namespace coppice::binding
