#pragma once

#include <cstddef>
#include <string>

namespace coppice {

// What this process may use, given its affinity and its cgroups (v1 or v2).
// `root` is prefixed to /proc and /sys, for tests.
int usable_cores(const std::string& root = "");
size_t available_memory_bytes(const std::string& root = "");

}  // namespace coppice
