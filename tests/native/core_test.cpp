#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <thread>

#include "core/machine.h"
#include "core/philox.h"
#include "core/thread_pool.h"
#include "support.h"

namespace coppice::test {
namespace {

TEST_CASE("philox gives Random123's known answers") {
  const auto words = [](PhiloxBlock block) { return std::vector<uint32_t>(block.words, block.words + 4); };
  CHECK(words(philox({}, 0)) == std::vector<uint32_t>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(words(philox({{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}}, 0x299f31d0a4093822)) ==
        std::vector<uint32_t>{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("every task runs once, with callers competing for the pool") {
  std::atomic<int> wrong{0};
  const auto call_many = [&](uint64_t seed) {
    Random random(seed);
    for (int job = 0; job < 400; ++job) {
      std::vector<int> runs(between(random, 0, 40));
      parallel_for(static_cast<int>(runs.size()), between(random, 1, 5), [&](int task) {
        parallel_for(2, 2, [&](int nested) {
          if (nested == 1) ++runs[task];
        });
        if (task % 7 == 0) std::this_thread::yield();
      });
      wrong += static_cast<int>(std::ranges::count_if(runs, [](int count) { return count != 1; }));
    }
  };
  std::thread other(call_many, 1);
  call_many(2);
  other.join();
  CHECK(wrong == 0);
}

TEST_CASE("a task's exception reaches the caller, and the pool still has its workers") {
  CHECK_THROWS_AS(parallel_for(9, 3,
                               [](int task) {
                                 if (task == 8) throw std::range_error("last");
                               }),
                  std::range_error);
  std::atomic<int> arrived{0};
  parallel_for(3, 3, [&](int) {
    for (++arrived; arrived < 3;) std::this_thread::yield();
  });
  CHECK(arrived == 3);
}

TEST_CASE("cgroup limits bound cores and memory") {
  const auto root = std::filesystem::temp_directory_path() / ("coppice-cgroup-" + std::to_string(getpid()));
  const auto write = [&](const char* path, const char* text) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  };
  write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
  CHECK(available_memory_bytes(root) == 8000 * 1024);

  SUBCASE("v2, set on an ancestor") {
    write("proc/self/cgroup", "0::/pod/job\n");
    write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
    write("sys/fs/cgroup/pod/job/memory.max", "max\n");
    write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
    write("sys/fs/cgroup/pod/memory.max", "5000\n");
    write("sys/fs/cgroup/pod/memory.stat", "anon 1000\nfile 3000\n");
  }
  SUBCASE("v1, seen from inside a container") {
    write("proc/self/cgroup", "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n");
    write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
    write("sys/fs/cgroup/memory/memory.stat", "rss 7\ntotal_rss 1000\n");
  }
  CHECK(usable_cores(root) == 1);
  CHECK(available_memory_bytes(root) == 4000);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace coppice::test
