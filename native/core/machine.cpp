#include "core/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <optional>
#include <thread>
#include <vector>

namespace coppice {
namespace {

// The positive number that starts the file. "max" and -1, which mean no limit, give nothing.
std::optional<double> read_limit(const std::string& path) {
  double value = 0;
  if (std::ifstream(path) >> value && value > 0) return value;
  return std::nullopt;
}

// From a file of "name value" lines.
std::optional<double> read_field(const std::string& path, const std::string& name) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    double value = 0;
    if (word == name && file >> value) return value;
  }
  return std::nullopt;
}

// The folders of this process's cgroups and of their ancestors, whose limits apply too.
std::vector<std::string> cgroup_folders(const std::string& root) {
  std::vector<std::string> folders;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {  // id:controllers:path
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string mount = root + "/sys/fs/cgroup/" + line.substr(first + 1, second - first - 1);
    for (std::string path = line.substr(second + 1); path.starts_with('/'); path.resize(path.rfind('/'))) {
      folders.push_back(mount + path);
    }
    folders.push_back(mount);
  }
  return folders;
}

std::optional<double> core_quota(const std::string& folder) {
  double quota = 0;
  double period = 0;
  if (std::ifstream(folder + "/cpu.max") >> quota >> period && period > 0) return quota / period;
  const auto v1_quota = read_limit(folder + "/cpu.cfs_quota_us");
  const auto v1_period = read_limit(folder + "/cpu.cfs_period_us");
  if (v1_quota && v1_period) return *v1_quota / *v1_period;
  return std::nullopt;
}

// Page cache counts towards a cgroup's usage but is given up on demand, so only anonymous memory is taken
// off.
std::optional<double> memory_headroom(const std::string& folder) {
  const std::string stat = folder + "/memory.stat";
  if (const auto limit = read_limit(folder + "/memory.max"))
    return *limit - read_field(stat, "anon").value_or(0);
  if (const auto limit = read_limit(folder + "/memory.limit_in_bytes")) {
    return *limit - read_field(stat, "total_rss").value_or(0);
  }
  return std::nullopt;
}

}  // namespace

int usable_cores(const std::string& root) {
  double cores = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  for (const std::string& folder : cgroup_folders(root)) {
    cores = std::min(cores, core_quota(folder).value_or(cores));
  }
  // Rounded down: a thread that is throttled in mid-step stalls all the others.
  return std::max(1, static_cast<int>(std::floor(cores)));
}

size_t available_memory_bytes(const std::string& root) {
  double bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (const auto kib = read_field(root + "/proc/meminfo", "MemAvailable:")) bytes = *kib * 1024;
  for (const std::string& folder : cgroup_folders(root)) {
    bytes = std::min(bytes, memory_headroom(folder).value_or(bytes));
  }
  return static_cast<size_t>(std::max(0.0, bytes));
}

}  // namespace coppice
