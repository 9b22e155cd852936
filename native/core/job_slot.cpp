#include "core/job_slot.h"

#include <algorithm>
#include <bit>

namespace coppice {
namespace {

constexpr int kGroupBits = 3;
constexpr int kGroupMembers = 1 << kGroupBits;
constexpr uint32_t kAllMembers = (1U << kGroupMembers) - 1;

// The 2^bits seats from `first` on, as far as the job has them: one seat, or a group.
struct SeatRange {
  int first;
  int bits;

  static SeatRange root(const Job& job) {
    SeatRange range{0, kGroupBits};
    while (!range.is_root(job)) range.bits += kGroupBits;
    return range;
  }

  bool is_root(const Job& job) const { return 1 << bits >= job.threads; }
  int end(const Job& job) const { return std::min(first + (1 << bits), job.threads); }
  int first_task(const Job& job) const { return task_at(job, first); }
  int task_count(const Job& job) const { return task_at(job, end(job)) - first_task(job); }

  static_assert(std::has_single_bit(unsigned{kMaxThreads}));
  int group_index() const { return (kMaxThreads + first) >> bits; }  // as in a heap
  SeatRange parent() const { return {first & -(kGroupMembers << bits), bits + kGroupBits}; }
  SeatRange member(int index) const { return {first + (index << (bits - kGroupBits)), bits - kGroupBits}; }
  int member_with(int seat) const { return (seat >> (bits - kGroupBits)) % kGroupMembers; }

  // From the group's `claimed`: a bit for each member that may have tasks left.
  uint32_t open_members(const Job& job, uint64_t claimed) const {
    const uint64_t id = claimed >> kGroupMembers;
    if (id > job.id) return 0;
    const uint32_t present = (2U << member_with(end(job) - 1)) - 1;
    return id == job.id ? present & ~static_cast<uint32_t>(claimed) : present;
  }

  static int task_at(const Job& job, int seat) {
    return static_cast<int>(int64_t{job.task_count} * seat / job.threads);
  }
};

}  // namespace

// One thread's way through one job.
class JobSlot::Search {
 public:
  Search(JobSlot& slot, const Job& job, int seat, const Recall* recall)
      : slot_(slot), job_(job), seat_(seat), recall_(recall) {}

  bool run() {
    const SeatRange own{seat_, 0};
    // Both are in another core's cache, and a claim would keep the two misses from overlapping.
    __builtin_prefetch(job_.context);
    __builtin_prefetch(&group(own.parent()));
    return run_seat(own) && run_group(SeatRange::root(job_));
  }

 private:
  Group& group(SeatRange range) const {
    return slot_.groups_[range.is_root(job_) ? kRoot : range.group_index()];
  }

  // Each thread starts at its own place in a group: that keeps it near home, and spreads the helpers.
  bool run_group(SeatRange range) {
    for (int step = 0; step < kGroupMembers; ++step) {
      const uint32_t open = range.open_members(job_, group(range).claimed);
      if (open == 0) break;
      const int index = (range.member_with(seat_) + step) % kGroupMembers;
      if ((open >> index & 1) == 0) continue;
      const SeatRange member = range.member(index);
      if (!(member.bits == 0 ? run_seat(member) : run_group(member))) return false;
    }
    return true;
  }

  bool run_seat(SeatRange seat) {
    std::atomic<uint64_t>& ticket = slot_.seats_[seat.first].ticket;
    const int first_task = seat.first_task(job_);
    const uint64_t end = job_.id + seat.task_count(job_);
    int finished = 0;
    uint64_t seen = ticket;
    while (seen < end && !(recall_ && recall_->is_due())) {
      const uint64_t next = std::max(seen, job_.id);
      if (!ticket.compare_exchange_weak(seen, next + 1)) continue;
      seen = next + 1;
      if (seen + 1 == end) __builtin_prefetch(&group(seat.parent()));
      if (seen == end) mark_claimed(seat);
      run_task(first_task + static_cast<int>(next - job_.id));
      ++finished;
    }
    if (finished > 0) count_finished(seat.parent(), finished);
    return seen >= end;
  }

  void mark_claimed(SeatRange member) {
    const SeatRange range = member.parent();
    std::atomic<uint64_t>& claimed = group(range).claimed;
    uint64_t seen = claimed;
    uint32_t open = 0;
    do {
      open = range.open_members(job_, seen) & ~(1U << range.member_with(member.first));
    } while (!claimed.compare_exchange_weak(seen, job_.id << kGroupMembers | (kAllMembers & ~open)));
    if (open == 0 && !range.is_root(job_)) mark_claimed(range);
  }

  void count_finished(SeatRange range, int tasks) {
    std::atomic<int>& finished = group(range).finished;
    const int total = finished += tasks;
    if (range.is_root(job_) || total < range.task_count(job_)) return;
    finished.store(0, std::memory_order_relaxed);
    count_finished(range.parent(), total);
  }

  void run_task(int task) {
    try {
      job_.function(job_.context, task);
    } catch (...) {
      const std::lock_guard lock(slot_.failure_mutex_);
      if (slot_.failure_ && slot_.failed_task_ < task) return;
      slot_.failure_ = std::current_exception();
      slot_.failed_task_ = task;
    }
  }

  JobSlot& slot_;
  const Job& job_;
  int seat_;
  const Recall* recall_;
};

Job JobSlot::post(Job job) {
  job.id = next_id_;
  next_id_ += ceil_div<int64_t>(job.task_count, job.threads);
  constexpr auto kOrder = std::memory_order_release;
  groups_[kRoot].finished.store(0, kOrder);
  posted_.id.store(0, kOrder);
  posted_.function.store(job.function, kOrder);
  posted_.context.store(job.context, kOrder);
  posted_.task_count.store(job.task_count, kOrder);
  posted_.threads.store(job.threads, kOrder);
  posted_.first_worker.store(job.first_worker, kOrder);
  posted_.caller_cpu.store(job.caller_cpu, kOrder);
  posted_.id.store(job.id, kOrder);
  return job;
}

std::optional<Job> JobSlot::read() const {
  const uint64_t id = posted_.id;
  const Job job{posted_.function,
                posted_.context,
                posted_.task_count,
                posted_.threads,
                posted_.first_worker,
                posted_.caller_cpu,
                id};
  if (id == 0 || posted_.id != id) return std::nullopt;
  return job;
}

bool JobSlot::has_unclaimed_tasks(const Job& job) const {
  return SeatRange::root(job).open_members(job, groups_[kRoot].claimed) != 0;
}

bool JobSlot::work(const Job& job, int seat, const Recall* recall) {
  return Search(*this, job, seat, recall).run();
}

}  // namespace coppice
