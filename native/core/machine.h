// What this process may use, given its affinity, its NUMA policy and its cgroups (v1 or v2).
// `root` is prefixed to /proc and /sys, for tests.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace coppice {

struct Processors {
  int logical;
  // The kernels' default threads, at most kMaxThreads: physical cores, and on macOS performance cores. A
  // core's hardware threads share its vector units and caches.
  int cores;
};

// The calling thread's affinity. Empty where the system has none.
std::vector<int> allowed_cpus();

Processors usable_processors(const std::string& root = "", const std::vector<int>& cpus = allowed_cpus());
size_t available_memory_bytes(const std::string& root = "");

}  // namespace coppice
