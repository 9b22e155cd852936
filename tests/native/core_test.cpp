#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <set>
#include <stdexcept>
#include <thread>

#include "core/job_slot.h"
#include "core/machine.h"
#include "core/philox.h"
#include "core/pool_shares.h"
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

TEST_CASE("every task runs once, within its caller's threads, with callers competing for the pool") {
  std::atomic<int> wrong{0};
  const auto call_many = [&](uint64_t seed, int most_threads) {
    Random random(seed);
    for (int job = 0; job < 200; ++job) {
      const int threads = between(random, 1, most_threads);
      std::vector<int> runs(between(random, 0, 3 * most_threads));
      std::vector<std::thread::id> runners(runs.size());
      parallel_for(static_cast<int>(runs.size()), threads, [&](int task) {
        runners[task] = std::this_thread::get_id();
        parallel_for(2, threads, [&](int nested) {
          if (nested == 1) ++runs[task];
        });
        if (task == 7) std::this_thread::yield();
      });
      wrong += static_cast<int>(std::ranges::count_if(runs, [](int count) { return count != 1; }));
      wrong += std::ssize(std::set(runners.begin(), runners.end())) > threads ? 1 : 0;
    }
  };
  std::thread few(call_many, 1, 5);
  std::thread more(call_many, 2, 20);
  call_many(3, 80);
  few.join();
  more.join();
  CHECK(wrong == 0);
}

// Whether that many threads get into one job together. Its share may be smaller for a moment, so it retries.
bool threads_meet(int threads) {
  for (auto patience = std::chrono::milliseconds(50); patience < std::chrono::seconds(60); patience *= 4) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    std::atomic<int> arrived{0};
    std::atomic<bool> met{true};
    parallel_for(threads, threads, [&](int) {
      for (++arrived; met && arrived < threads; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
        if (std::chrono::steady_clock::now() > deadline) met = false;
      }
    });
    if (met) return true;
  }
  return false;
}

TEST_CASE("invitations reach every worker") { CHECK(threads_meet(80)); }

TEST_CASE("a second caller gets workers while the first one's job runs") {
  std::atomic<int> started{0};
  std::atomic<bool> released{false};
  std::thread first([&] {
    parallel_for(100'000, 8, [&](int) {
      ++started;
      if (!released) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    });
  });
  while (started < 16) std::this_thread::yield();
  std::vector<std::thread::id> runners(16);
  while (std::set(runners.begin(), runners.end()).size() < 2 && started < 50'000) {
    parallel_for(16, 8, [&](int task) {
      runners[task] = std::this_thread::get_id();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
  }
  CHECK(started < 50'000);
  released = true;
  first.join();
  CHECK(started == 100'000);
}

TEST_CASE("the first task's exception reaches the caller, and the pool still has its workers") {
  const auto fail = [](int task) {
    if (task >= 4) throw std::range_error(std::to_string(task));
  };
  for (const int threads : {1, 3, 9}) CHECK_THROWS_WITH(parallel_for(9, threads, fail), "4");
  CHECK(threads_meet(3));
}

// Sanitizers and QEMU do not support threads in the child of a process that has some.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
bool holds_in_child(bool (*condition)()) {
  const pid_t child = fork();
  if (child == 0) _exit(condition() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST_CASE("a forked child has workers of its own") {
  REQUIRE(threads_meet(3));
  CHECK(holds_in_child([] { return threads_meet(3); }));
}

#ifdef __GLIBC__
void set_default_stack_bytes(size_t bytes) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, bytes);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

TEST_CASE("while the system refuses threads, jobs run on those that there are") {
  CHECK(holds_in_child([] {
    if (!threads_meet(2)) return false;
    set_default_stack_bytes(size_t{1} << 60);
    std::vector<std::thread::id> runners(12);
    parallel_for(12, 12, [&](int task) {
      runners[task] = std::this_thread::get_id();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
    const std::set distinct(runners.begin(), runners.end());
    set_default_stack_bytes(size_t{1} << 20);
    return distinct.size() <= 2 && !distinct.contains(std::thread::id()) && threads_meet(12);
  }));
}
#endif
#endif

TEST_CASE("any one seat finishes a job, its own range first, and a late worker finds nothing") {
  const auto slot = std::make_unique<JobSlot>();
  std::vector<int> order;
  std::vector<int>* const log = &order;
  const TaskFunction record = [](const void* context, int task) {
    (*static_cast<std::vector<int>* const*>(context))->push_back(task);
  };
  Random random(1);
  Job earlier = slot->post({record, static_cast<const void*>(&log), 1, 1, 0, 0});
  slot->work(earlier, 0);
  for (const int threads : {2, 8, 9, 1024, 3, 64, 65, 513, 100, 512, 1, 1024}) {
    const int per_seat = between(random, 1, 3);
    const int seat = between(random, 0, threads - 1);
    order.clear();
    const Job job = slot->post({record, static_cast<const void*>(&log), threads * per_seat, threads, 0, 0});
    slot->work(earlier, earlier.threads - 1);
    CHECK(order.empty());
    CHECK(!slot->has_unclaimed_tasks(earlier));
    CHECK(slot->has_unclaimed_tasks(job));
    CHECK(!slot->is_finished(job));

    CHECK(slot->work(job, seat));
    CHECK(slot->is_finished(job));
    CHECK(!slot->has_unclaimed_tasks(job));
    REQUIRE(std::ssize(order) == job.task_count);
    for (int i = 0; i < per_seat; ++i) CHECK(order[i] == seat * per_seat + i);
    CHECK(std::set(order.begin(), order.end()).size() == order.size());
    earlier = job;
  }
}

PoolShares::Time shares_clock;

TEST_CASE("callers divide the workers, and keep them between two kernels") {
  const auto range = [](const PoolShares::Share& share) {
    return std::vector{share.first_worker, share.first_worker + share.workers};
  };
  const std::thread::id engine = std::this_thread::get_id();
  const std::thread::id learner;
  shares_clock = PoolShares::Time{} + std::chrono::seconds(1);
  PoolShares shares(64, [] { return shares_clock; });
  const auto one_job = [&](std::thread::id thread, int workers, std::chrono::microseconds duration) {
    const PoolShares::Share share = shares.begin(thread, workers);
    shares_clock += duration;
    shares.end(share);
    return range(share);
  };
  CHECK(one_job(engine, 63, kKernelGap) == std::vector{0, 63});
  CHECK(one_job(learner, 99, kKernelGap) == std::vector{0, 99});

  SUBCASE("each gets all that it asks for while there are cores") {
    CHECK(range(shares.begin(engine, 3)) == std::vector{0, 3});
    CHECK(range(shares.begin(learner, 7)) == std::vector{3, 10});
  }
  SUBCASE("and otherwise its part") {
    const PoolShares::Share long_job = shares.begin(learner, 63);
    CHECK(one_job(engine, 63, kKernelGap) == std::vector{31, 62});
    CHECK(one_job(engine, 2, kKernelGap) == std::vector{31, 33});
    shares.end(long_job);
    CHECK(one_job(learner, 63, 2 * kKernelGap) == std::vector{0, 31});
    CHECK(one_job(learner, 63, kKernelGap) == std::vector{0, 63});
  }
  SUBCASE("a short visit is soon forgotten") {
    const PoolShares::Share long_job = shares.begin(learner, 63);
    one_job(engine, 63, kKernelGap / 10);
    shares_clock += kKernelGap / 5;
    shares.end(long_job);
    CHECK(one_job(learner, 63, kKernelGap) == std::vector{0, 63});
  }
}

// A /proc and /sys of the test's own.
class SystemFiles {
 public:
  ~SystemFiles() { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  }

  void write_siblings(int cpu, const std::string& list) const {
    write("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list", list + "\n");
  }

  const std::filesystem::path root =
      std::filesystem::temp_directory_path() / ("coppice-system-" + std::to_string(getpid()));
};

std::vector<int> first_cpus(int count) {
  std::vector<int> cpus(count);
  std::iota(cpus.begin(), cpus.end(), 0);
  return cpus;
}

TEST_CASE("cgroup limits bound cores and memory") {
  const SystemFiles files;
  files.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
  CHECK(available_memory_bytes(files.root) == 8000 * 1024);

  SUBCASE("v2, set on an ancestor") {
    files.write("proc/self/cgroup", "0::/pod/job\n");
    files.write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
    files.write("sys/fs/cgroup/pod/job/memory.max", "max\n");
    files.write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
    files.write("sys/fs/cgroup/pod/memory.max", "5000\n");
    files.write("sys/fs/cgroup/pod/memory.stat", "anon 1000\nfile 3000\n");
  }
  SUBCASE("v1, seen from inside a container") {
    files.write("proc/self/cgroup", "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n");
    files.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    files.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    files.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
    files.write("sys/fs/cgroup/memory/memory.stat", "rss 7\ntotal_rss 1000\n");
  }
  CHECK(usable_processors(files.root, first_cpus(4)).cores == 1);
  CHECK(usable_processors(files.root, first_cpus(4)).logical == 1);
  CHECK(available_memory_bytes(files.root) == 4000);
}

TEST_CASE("hardware threads of one core count once") {
  const SystemFiles files;
  const auto count = [&](const std::vector<int>& cpus) {
    const Processors processors = usable_processors(files.root, cpus);
    return std::vector{processors.logical, processors.cores};
  };
  SUBCASE("two sockets of 8 cores, with the second threads numbered last") {
    for (int cpu = 0; cpu < 32; ++cpu)
      files.write_siblings(cpu, std::to_string(cpu % 16) + "," + std::to_string(cpu % 16 + 16));
    CHECK(count(first_cpus(32)) == std::vector{32, 16});
    CHECK(count({8, 9, 10, 11, 12, 13, 14, 15, 24, 25, 26, 27, 28, 29, 30, 31}) == std::vector{16, 8});
    CHECK(count({0, 17, 18}) == std::vector{3, 3});
    files.write("proc/self/cgroup", "0::/\n");
    files.write("sys/fs/cgroup/cpu.max", "2000000 100000\n");
    CHECK(count(first_cpus(32)) == std::vector{20, 16});
    files.write("sys/fs/cgroup/cpu.max", "650000 100000\n");
    CHECK(count(first_cpus(32)) == std::vector{6, 6});
  }
  SUBCASE("6 cores with two adjacent threads, and 8 with one") {
    for (int cpu = 0; cpu < 20; ++cpu) {
      const std::string pair = std::to_string(cpu & ~1) + "-" + std::to_string(cpu | 1);
      files.write_siblings(cpu, cpu < 12 ? pair : std::to_string(cpu));
    }
    CHECK(count(first_cpus(20)) == std::vector{20, 14});
  }
  SUBCASE("no topology, as in some sandboxes") {
    CHECK(count(first_cpus(6)) == std::vector{6, 6});
    CHECK(count(first_cpus(1100)) == std::vector{1100, kMaxThreads});
    CHECK(count({})[1] >= 1);
  }
}

TEST_CASE("a process that is bound to NUMA nodes counts only their memory") {
  const SystemFiles files;
  files.write("proc/meminfo", "MemTotal: 20000 kB\nMemAvailable: 10000 kB\n");
  files.write("sys/devices/system/node/has_memory", "0-3\n");
  for (int node = 0; node < 4; ++node) {
    const std::string name = "Node " + std::to_string(node);
    std::string text;
    for (const char* line : {" MemTotal: 5000", " Active(anon): 700", " Active(file): 100",
                             " Inactive(file): 20", " FilePages: 150", " SReclaimable: 3"})
      text += name + line + " kB\n";
    text += name + " MemFree: " + std::to_string(1000 * (node + 1)) + " kB\n";
    files.write("sys/devices/system/node/node" + std::to_string(node) + "/meminfo", text);
  }
  const auto kib = [&](const std::string& cpuset, const std::string& policy) {
    files.write("proc/self/status", "Name:\tnode\nMems_allowed:\t0f\nMems_allowed_list:\t" + cpuset + "\n");
    files.write("proc/self/numa_maps", "00400000 " + policy + " file=/opt/v:2/node mapped=2 N0=2\n");
    return available_memory_bytes(files.root) / 1024;
  };
  CHECK(kib("0-3", "default") == 10000);
  CHECK(kib("0-3", "interleave:0-1") == 10000);
  CHECK(kib("0-3", "bind:1") == 2123);
  CHECK(kib("0-3", "bind:0-1") == 1123 + 2123);
  CHECK(kib("0-3", "prefer:0") == 10000);
  CHECK(kib("0-3", "prefer (many):0-1") == 10000);
  CHECK(kib("1,3", "default") == 2123 + 4123);
  CHECK(kib("0,2-3", "bind=static:1-2") == 3123);
}

}  // namespace
}  // namespace coppice::test
