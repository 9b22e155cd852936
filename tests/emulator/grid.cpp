#include "grid.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>
#include <string_view>
#include <utility>
#include <vector>

#include "device_memory.h"
#include "fiber.h"

namespace emulator {

Extent thread_index;
Extent block_index;
Extent block_size;

namespace {

constexpr unsigned kLanes = 32;

std::string_view setting(const char* name, const char* otherwise) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets any
  return value ? value : otherwise;
}

std::string name_of(Site site) {
  const std::string_view path = site.file;
  return std::string(path.substr(path.rfind('/') + 1)) + ":" + std::to_string(site.line);
}

// Where some of a block's or a warp's threads wait for the rest.
struct Meeting {
  Site site;
  unsigned arrived = 0;
};

struct Warp {
  Meeting meeting;
  // A lane may make its next offer before a slower one has read the last.
  Offer offers[2][kLanes];
  int turn = 0;
};

struct Copy {
  void* target;
  const void* source;
  size_t bytes;
};

void thread_main();

struct Thread {
  Fiber fiber{thread_main};
  std::vector<Copy> copies;
};

struct Scheduler {
  std::minstd_rand random{std::stoul(std::string(setting("COPPICE_EMULATOR_SEED", "1")))};
  std::string_view omitted_barrier = setting("COPPICE_OMIT_BARRIER", "");
  Fiber host;
  std::vector<std::unique_ptr<Thread>> threads;  // kept from launch to launch

  const std::function<void()>* body = nullptr;
  std::vector<std::byte> shared;
  std::string fault;

  // Of the running block.
  std::vector<unsigned> ready;  // the last runs first
  Meeting barrier;
  Warp warps[kLanes];
  unsigned finished = 0;

  Thread& current() { return *threads[thread_index.x]; }

  void wake(unsigned first, unsigned count) {
    ready.resize(ready.size() + count);
    std::iota(ready.end() - count, ready.end(), first);
    std::shuffle(ready.end() - count, ready.end(), random);
  }

  // The same, more cheaply: an odd step visits every lane.
  void wake_warp(unsigned first) {
    const auto bits = static_cast<unsigned>(random());
    for (unsigned i = 0; i < kLanes; ++i) ready.push_back(first + (i * (bits | 1) + (bits >> 8)) % kLanes);
  }

  // Goes on with a ready thread, or else with the host.
  void leave(Fiber& from) {
    if (ready.empty()) return from.switch_to(host);
    thread_index.x = ready.back();
    ready.pop_back();
    if (&current().fiber != &from) from.switch_to(current().fiber);
  }

  // True for the last of `count` threads to arrive.
  bool arrive(Meeting& meeting, Site site, unsigned count) {
    const Site& first = meeting.site;
    if (meeting.arrived > 0 &&
        (first.line != site.line || (first.file != site.file && name_of(first) != name_of(site)))) {
      fault = "threads diverged: some wait at " + name_of(first) + ", and others at " + name_of(site);
      current().fiber.switch_to(host);
    }
    meeting = {site, (meeting.arrived + 1) % count};
    return meeting.arrived == 0;
  }

  void run_block() {
    std::ranges::fill(shared, std::byte{kPoison});
    finished = 0;
    wake(0, block_size.x);
    leave(host);
    if (finished == block_size.x) return;

    const Meeting* stuck = &barrier;
    for (const Warp& warp : warps) stuck = warp.meeting.arrived > 0 ? &warp.meeting : stuck;
    if (fault.empty()) fault = "threads diverged: some never reach " + name_of(stuck->site);
    // They are in the middle of a kernel, and cannot be used again.
    threads.clear();
    ready.clear();
    barrier = {};
    for (Warp& warp : warps) warp.meeting = {};
    throw Fault(std::exchange(fault, ""));
  }
};

Scheduler scheduler;

void thread_main() {
  while (true) {
    (*scheduler.body)();
    if (!scheduler.current().copies.empty()) fail("a thread ended without waiting for its copies");
    ++scheduler.finished;
    scheduler.leave(scheduler.current().fiber);
  }
}

bool is_omitted(Site site) {
  return !scheduler.omitted_barrier.empty() && name_of(site) == scheduler.omitted_barrier;
}

}  // namespace

void run_grid(Extent blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& body) {
  while (scheduler.threads.size() < threads) scheduler.threads.push_back(std::make_unique<Thread>());
  scheduler.body = &body;
  scheduler.shared = std::vector<std::byte>(shared_bytes);  // Of just this size, so that overruns are seen.
  block_size = threads;
  thread_index = {0, 0, 0};
  std::vector<unsigned> order(size_t{blocks.x} * blocks.y * blocks.z);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, scheduler.random);
  for (const unsigned block : order) {
    block_index = {block % blocks.x, block / blocks.x % blocks.y, block / blocks.x / blocks.y};
    scheduler.run_block();
  }
}

void fail(const char* message) {
  scheduler.fault = message;
  scheduler.current().fiber.switch_to(scheduler.host);
}

void* shared_base() { return scheduler.shared.data(); }

void sync_block(Site site) {
  if (is_omitted(site)) return;
  if (scheduler.arrive(scheduler.barrier, site, block_size.x)) scheduler.wake(0, block_size.x);
  scheduler.leave(scheduler.current().fiber);
}

void sync_warp(Site site) {
  if (!is_omitted(site)) exchange(~0U, 0, site);
}

const Offer* exchange_bytes(unsigned mask, const void* offer, size_t bytes, Site site) {
  if (mask != ~0U) fail("only whole warps are emulated");
  Warp& warp = scheduler.warps[thread_index.x / kLanes];
  Offer* const offers = warp.offers[warp.turn];
  std::memcpy(offers[lane()], offer, bytes);
  if (scheduler.arrive(warp.meeting, site, kLanes)) {
    warp.turn = 1 - warp.turn;
    scheduler.wake_warp(thread_index.x - lane());
  }
  scheduler.leave(scheduler.current().fiber);
  return offers;
}

void start_copy(void* target, const void* source, size_t bytes) {
  std::memset(target, kPoison, bytes);
  scheduler.current().copies.push_back({target, source, bytes});
}

void finish_copies() {
  for (const Copy& copy : scheduler.current().copies) std::memcpy(copy.target, copy.source, copy.bytes);
  scheduler.current().copies.clear();
}

}  // namespace emulator
