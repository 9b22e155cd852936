#include "kernels/cpu/attention_schedule.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace coppice::cpu {
namespace {

// A shared segment is read once for each group. Larger groups read less; more groups balance better.
constexpr int kMaxGroupRows = 32;
constexpr int kUsualGroupRows = 8;     // at least, unless a thread would go without
constexpr int kMinSharedQueries = 12;  // with fewer, reading a shared segment takes longer than using it
constexpr int kMaxWholeSpanRows = 16;  // a token and its draft stay together
constexpr int kGroupsPerThread = 4;
constexpr double kMinPartProducts = 1 << 15;  // multiply-adds that are worth a task, and a second pass

int visible_positions(int position, int window) { return position + 1 - window_start(position, window); }

struct WeighedGroup {
  AttentionGroup rows;
  double positions;  // that its rows see, in all
};

// Cuts the rows into about `count` groups of equal work, or fewer if that would part rows that share.
std::vector<WeighedGroup> cut_groups(const AttentionPlan& plan, int window, double total_positions, int count,
                                     int min_shared_rows) {
  const AttentionGroup all = plan.rows();
  const double share = total_positions / count;
  std::vector<WeighedGroup> groups;
  int row = 0;
  double done = 0;
  double next_cut = 0;
  for (const AttentionPlan::Span& span : plan.spans()) {
    for (int i = 0; i < span.source->row_count; ++i, ++row) {
      const int position = all.rows[row].position;
      const int own = visible_positions(position, window);
      const double middle = done + own / 2.0;
      const bool mostly_shares = i > 0 || position - span.shared_blocks * kBlockTokens < own / 2;
      const int held = groups.empty() ? kMaxGroupRows : groups.back().rows.row_count;
      const bool is_due =
          held >= kMaxGroupRows || (middle > next_cut && (!mostly_shares || held >= min_shared_rows));
      if (is_due && (i == 0 || span.source->row_count > kMaxWholeSpanRows)) {
        groups.push_back({all.slice(row, 0), 0});
        next_cut = (std::floor(middle / share) + 1) * share;
      }
      ++groups.back().rows.row_count;
      groups.back().positions += own;
      done += own;
    }
  }
  return groups;
}

}  // namespace

void AttentionSchedule::build(const AttentionPlan& plan, const KvShape& shape, int heads_per_kv, int window,
                              int threads) {
  score_tasks_.clear();
  output_tasks_.clear();
  head_floats_ = 0;
  const AttentionGroup all = plan.rows();
  if (all.row_count == 0) return;
  double total = 0;
  for (int row = 0; row < all.row_count; ++row) total += visible_positions(all.rows[row].position, window);

  const int heads = shape.kv_head_count;
  const int even_count = threads / std::gcd(threads, heads);  // gives each thread as many tasks as the others
  const int for_balance =
      threads == 1 ? 1
                   : std::min(ceil_div(threads * kGroupsPerThread, heads), all.row_count / kUsualGroupRows);
  const int count = round_up(std::max(for_balance, ceil_div(all.row_count, kMaxGroupRows)), even_count);
  const int least_count = std::min(even_count, ceil_div(2 * threads, heads));  // that keeps the threads busy

  for (const auto& [rows, positions] :
       cut_groups(plan, window, total, count, ceil_div(kMinSharedQueries, heads_per_kv))) {
    const AttentionTask whole{.pass = AttentionPass::kWhole,
                              .group = rows,
                              .segments = segments_of(rows, window),
                              .first_query = 0,
                              .query_count = rows.row_count * heads_per_kv,
                              .first_vec = 0,
                              .vec_count = ceil_div(shape.head_dim, kBlockTokens),
                              .offset = 0};
    const int parts = static_cast<int>(std::min(
        least_count * positions / total + 0.4, positions * heads_per_kv * shape.head_dim / kMinPartProducts));
    if (parts > 1) {
      add_in_two_passes(whole, parts);
    } else {
      output_tasks_.push_back(whole);
    }
  }
  if (head_floats_ * heads > workspace_floats_) {
    const size_t floats = 2 * head_floats_ * heads;  // Sequences grow.
    workspace_ = allocate_host(sizeof(float) * floats);
    workspace_floats_ = floats;
  }
}

void AttentionSchedule::add_in_two_passes(const AttentionTask& whole, int parts) {
  const auto start = [](int total, int count, int index) {
    return static_cast<int>(int64_t{total} * index / count);
  };
  const size_t segment_floats = static_cast<size_t>(whole.query_count) * kSegmentTokens;
  const int segments = whole.segments.end - whole.segments.begin;
  AttentionTask task = whole;
  task.pass = AttentionPass::kScores;
  for (int part = 0, count = std::min(parts, segments); part < count; ++part) {
    const int first = start(segments, count, part);
    task.segments = {whole.segments.begin + first, whole.segments.begin + start(segments, count, part + 1)};
    task.offset = head_floats_ + first * segment_floats;
    score_tasks_.push_back(task);
  }

  // By dimension first: those parts read different values, though each repeats the softmax.
  task.pass = AttentionPass::kOutputs;
  task.segments = whole.segments;
  task.offset = head_floats_;
  const int slices = ceil_div(whole.vec_count, std::max(1, whole.vec_count / parts));
  const int query_parts = std::min(ceil_div(parts, slices), whole.query_count);
  for (int slice = 0; slice < slices; ++slice) {
    task.first_vec = start(whole.vec_count, slices, slice);
    task.vec_count = start(whole.vec_count, slices, slice + 1) - task.first_vec;
    for (int part = 0; part < query_parts; ++part) {
      task.first_query = start(whole.query_count, query_parts, part);
      task.query_count = start(whole.query_count, query_parts, part + 1) - task.first_query;
      output_tasks_.push_back(task);
    }
  }
  head_floats_ += segments * segment_floats;
}

}  // namespace coppice::cpu
