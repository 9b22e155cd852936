#include "core/machine.h"

#include <sched.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

#include <algorithm>
#include <cmath>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>
#include <thread>
#include <vector>

#include "core/thread_pool.h"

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

// The first word after `name` in the file, or its first word of all.
std::string read_word(const std::string& path, const std::string& name = "") {
  std::ifstream file(path);
  std::string word;
  while (word != name && file >> word) {
  }
  return file >> word ? word : "";
}

// From the kernel's lists, such as "0-3,8".
std::set<int> parse_ranges(const std::string& text) {
  std::set<int> members;
  std::istringstream stream(text);
  for (int first = 0; stream >> first; stream.ignore()) {
    int last = first;
    if (stream.peek() == '-') stream.ignore() >> last;
    for (int member = first; member <= last; ++member) members.insert(member);
  }
  return members;
}

// The nodes of a memory policy such as "bind:0" or "bind=static:0-1". The other policies spill over to any
// node, so they limit nothing.
std::set<int> bound_nodes(const std::string& root) {
  std::ifstream file(root + "/proc/self/numa_maps");
  std::string address;
  std::string policy;
  file >> address >> policy;
  if (!policy.starts_with("bind")) return {};
  return parse_ranges(policy.substr(policy.find(':') + 1));
}

// Nothing unless a cpuset or a memory policy keeps the process from some of the machine's NUMA nodes.
std::optional<double> node_headroom(const std::string& root) {
  const std::string folder = root + "/sys/devices/system/node/";
  std::set<int> nodes = parse_ranges(read_word(folder + "has_memory"));
  if (nodes.size() < 2) return std::nullopt;
  size_t excluded = 0;
  for (const std::set<int>& allowed :
       {parse_ranges(read_word(root + "/proc/self/status", "Mems_allowed_list:")), bound_nodes(root)}) {
    if (!allowed.empty()) excluded += std::erase_if(nodes, [&](int node) { return !allowed.contains(node); });
  }
  if (excluded == 0) return std::nullopt;
  double kib = 0;
  for (const int node : nodes) {
    const std::string path = folder + "node" + std::to_string(node) + "/meminfo";
    // A node has no MemAvailable, but these are its parts.
    for (const char* part : {"MemFree:", "Active(file):", "Inactive(file):", "SReclaimable:"})
      kib += read_field(path, part).value_or(0);
  }
  return kib > 0 ? std::optional(kib * 1024) : std::nullopt;
}

// A CPU whose siblings are unknown counts as a core.
Processors count_processors(const std::string& root, const std::vector<int>& cpus) {
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    const std::string siblings = read_word(root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                                           "/topology/thread_siblings_list");
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return {static_cast<int>(cpus.size()), static_cast<int>(cores.size())};
}

Processors count_processors_without_affinity() {
  const int logical = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __APPLE__
  for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
    int cores = 0;
    size_t size = sizeof cores;
    if (sysctlbyname(name, &cores, &size, nullptr, 0) == 0 && cores > 0) return {logical, cores};
  }
#endif
  return {logical, logical};
}

}  // namespace

std::vector<int> allowed_cpus() {
  std::vector<int> cpus;
#ifdef __linux__
  cpu_set_t allowed[8192 / CPU_SETSIZE];  // The call fails if the kernel's mask is longer.
  if (sched_getaffinity(0, sizeof allowed, allowed) != 0) return cpus;
  for (int cpu = 0; cpu < static_cast<int>(8 * sizeof allowed); ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof allowed, allowed)) cpus.push_back(cpu);
  }
#endif
  return cpus;
}

Processors usable_processors(const std::string& root, const std::vector<int>& cpus) {
  const Processors all = cpus.empty() ? count_processors_without_affinity() : count_processors(root, cpus);
  double quota = all.logical;
  for (const std::string& folder : cgroup_folders(root)) {
    quota = std::min(quota, core_quota(folder).value_or(quota));
  }
  // Rounded down: a thread that is throttled in mid-step stalls all the others.
  const int logical = std::max(1, static_cast<int>(std::floor(quota)));
  return {logical, std::clamp(all.cores, 1, std::min(logical, kMaxThreads))};
}

size_t available_memory_bytes(const std::string& root) {
  double bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (const auto kib = read_field(root + "/proc/meminfo", "MemAvailable:")) bytes = *kib * 1024;
  bytes = std::min(bytes, node_headroom(root).value_or(bytes));
  for (const std::string& folder : cgroup_folders(root)) {
    bytes = std::min(bytes, memory_headroom(folder).value_or(bytes));
  }
  return static_cast<size_t>(std::max(0.0, bytes));
}

}  // namespace coppice
