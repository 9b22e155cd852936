// Compares the GPU's kernels with the CPU's, and then times them. The script `run` builds and runs this.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <thread>

#include "comparisons.h"
#include "data.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/runtime.h"
#include "timings.h"

namespace coppice::test {
namespace {

constexpr const char* kUsage =
    R"(usage: coppice_gpu_check [--small] [--compare-only | --list-jobs | --torch FILE]
  --small         sizes for the emulator and compute-sanitizer; their times mean nothing
  --compare-only  stop after the comparisons, or at the first that fails
  --list-jobs     print what would be timed, for torch_peer.py
  --torch FILE    show what torch_peer.py printed beside our times
)";

struct Flags {
  bool small = false;
  bool compare_only = false;
  bool list_jobs = false;
  std::string torch_file;
};

// Infinite if the sizes differ, or either side holds NaN.
double worst_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  double worst = actual.size() == expected.size() ? 0 : kInf;
  for (size_t i = 0; i < std::min(actual.size(), expected.size()); ++i) {
    const double error = std::abs(double{actual[i]} - expected[i]) / (1 + std::abs(expected[i]));
    worst = std::isnan(error) ? kInf : std::max(worst, error);
  }
  return worst;
}

bool compare(const Comparison& comparison, const Device& gpu) {
  const int rows = comparison.rows;
  const Outputs expected =
      comparison.run(best_cpu(static_cast<int>(std::thread::hardware_concurrency())), 0, rows);
  const Outputs whole = comparison.run(gpu, 0, rows);
  std::vector<float> pieces;
  const int cuts[] = {0, 1, rows / 3 + 1, rows};
  for (int i = 0; i < 3; ++i) {
    const Outputs piece = comparison.run(gpu, cuts[i], cuts[i + 1] - cuts[i]);
    pieces.insert(pieces.end(), piece.by_row.begin(), piece.by_row.end());
  }
  const double error =
      std::max(worst_error(whole.by_row, expected.by_row), worst_error(whole.totals, expected.totals));
  const bool invariant = same_bits(pieces, whole.by_row);
  const bool passed = error <= comparison.tolerance && invariant && !pieces.empty();
  const std::string name = comparison.name + (gpu.tensor_cores ? " *" : "");
  std::printf("%-52s %9.1e %9.1e  %-9s %s\n", name.c_str(), error, comparison.tolerance,
              invariant ? "same" : "DIFFERENT", passed ? "ok" : "FAILED");
  return passed;
}

struct Verdict {
  bool plain = true;
  bool tensor_cores = true;
};

Verdict compare_all(const Flags& flags) {
  std::printf("\n%-52s %9s %9s  %s\n", "against the CPU", "error", "limit", "bits in smaller batches");
  Verdict passed;
  for (const Comparison& comparison : comparisons(flags.small)) {
    for (const Device& gpu : cuda_devices()) {
      if ((gpu.tensor_cores && !comparison.uses_options) || compare(comparison, gpu)) continue;
      (gpu.tensor_cores ? passed.tensor_cores : passed.plain) = false;
      if (flags.compare_only) return passed;
    }
  }
  std::printf("* with tensor cores, and attention in turns\n");
  return passed;
}

// Microseconds for one turn, in each round after the first, sorted. The clock is the host's, so launches and
// the results' way back are included.
std::vector<double> measure(const Timing& timing, int rounds, int turns) {
  const auto backend = cuda::make_backend({.tensor_cores = timing.tensor_cores});
  const Turn turn = timing.prepare(*backend);
  std::vector<double> microseconds;
  for (int round = 0; round <= rounds; ++round) {
    cuda::checked("timing", [&] { return cudaDeviceSynchronize(); });
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < turns; ++i) turn(round * turns + i);
    cuda::checked("timing", [&] { return cudaDeviceSynchronize(); });
    const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
    if (round > 0) microseconds.push_back(elapsed.count() / turns);
  }
  std::ranges::sort(microseconds);
  return microseconds;
}

// Lines of microseconds and a job.
std::map<std::string, double> read_torch_times(const std::string& path) {
  std::map<std::string, double> times;
  std::ifstream file(path);
  double microseconds = 0;
  for (std::string job; std::getline(file >> microseconds >> std::ws, job);) times[job] = microseconds;
  if (!path.empty() && times.empty()) throw Error("INVALID_ARGUMENT", path + " holds no times");
  return times;
}

void time_all(const Flags& flags, bool with_tensor_cores) {
  const std::map<std::string, double> torch = read_torch_times(flags.torch_file);
  std::printf("\n%-54s %28s %8s %8s %s\n", "job", "microseconds: median (range)", "GB/s", "of copy",
              torch.empty() ? "" : " torch / ours");
  double copy_speed = 0;
  double previous = 0;
  for (const Timing& timing : timings(flags.small)) {
    if (timing.tensor_cores && !with_tensor_cores) continue;
    const std::vector<double> times = flags.small ? measure(timing, 1, 1) : measure(timing, 9, 30);
    const double median = times[times.size() / 2];
    const double speed = timing.bytes / median / 1e3;
    if (copy_speed == 0) copy_speed = speed;
    std::printf("%-54s %8.1f (%7.1f - %7.1f) %8.0f %7.0f%%", timing.job.c_str(), median, times.front(),
                times.back(), speed, 100 * speed / copy_speed);
    if (torch.contains(timing.job)) std::printf(" %12.2fx", torch.at(timing.job) / median);
    if (timing.job.ends_with("shared=1")) std::printf("  (%.1fx the speed of unshared)", previous / median);
    std::printf("\n");
    previous = median;
  }
}

int check_gpu(const Flags& flags) {
  if (flags.list_jobs) {
    for (const Timing& timing : timings(flags.small)) std::printf("%s\n", timing.job.c_str());
    return 0;
  }
  const cuda::Gpu gpu = cuda::find_gpu();
  if (!gpu.usable) throw Error("UNAVAILABLE", "no GPU to check: " + gpu.description);
  std::printf("%s\n", gpu.description.c_str());
  const Verdict passed = compare_all(flags);
  if (passed.plain && !flags.compare_only) time_all(flags, passed.tensor_cores);
  return passed.plain && passed.tensor_cores ? 0 : 1;
}

}  // namespace
}  // namespace coppice::test

int main(int argc, char** argv) try {
  coppice::test::Flags flags;
  for (int i = 1; i < argc; ++i) {
    const std::string flag = argv[i];
    if (flag == "--small") {
      flags.small = true;
    } else if (flag == "--compare-only") {
      flags.compare_only = true;
    } else if (flag == "--list-jobs") {
      flags.list_jobs = true;
    } else if (flag == "--torch" && i + 1 < argc) {
      flags.torch_file = argv[++i];
    } else {
      std::fputs(coppice::test::kUsage, stderr);
      return 2;
    }
  }
  return coppice::test::check_gpu(flags);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
