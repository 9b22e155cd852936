#include "learner/micro_batches.h"

#include <algorithm>

#include "core/inline.h"
#include "kernels/kv_cache.h"

namespace coppice::learner {
namespace {

// A micro-batch that waits for those which continue it.
struct Waiting {
  MicroBatch batch;
  int subtree_end;
  bool is_saved;
  int end_block;

  int end_saved_row() const { return batch.first_saved_row + (is_saved ? batch.rows : 0); }
};

}  // namespace

int count_blocks(const TreeNode& node) {
  return ceil_div(node.end, kBlockTokens) - node.begin / kBlockTokens;
}

Schedule schedule_tree(const std::vector<TreeNode>& nodes, int batch_rows, int saved_rows) {
  const int count = static_cast<int>(nodes.size());
  std::vector<int64_t> rows_before(count + 1);
  for (int i = 0; i < count; ++i) rows_before[i + 1] = rows_before[i] + nodes[i].rows();

  Schedule schedule;
  std::vector<Waiting> stack;
  for (int first = 0; first < count;) {
    const int limit = stack.empty() ? count : stack.back().subtree_end;
    int end = first;
    while (end < limit && rows_before[nodes[end].subtree_end] - rows_before[first] <= batch_rows)
      end = nodes[end].subtree_end;
    const bool is_prefix = end == first;
    if (is_prefix) ++end;

    MicroBatch batch{first, end, static_cast<int>(rows_before[end] - rows_before[first]), 0, 0, 0};
    if (!stack.empty()) {
      const Waiting& below = stack.back();
      batch.first_kv_row = below.batch.first_kv_row + below.batch.rows;
      batch.first_block = below.end_block;
      batch.first_saved_row = below.end_saved_row();
    }
    int end_block = batch.first_block;
    for (int node = first; node < end; ++node) end_block += count_blocks(nodes[node]);
    const bool is_saved = !is_prefix || batch.first_saved_row + batch.rows + batch_rows <= saved_rows;
    stack.push_back({batch, is_prefix ? nodes[first].subtree_end : end, is_saved, end_block});

    schedule.entries.push_back({Action::kForward, batch});
    schedule.batch_rows = std::max(schedule.batch_rows, batch.rows);
    schedule.kv_rows = std::max(schedule.kv_rows, batch.first_kv_row + batch.rows);
    schedule.blocks = std::max(schedule.blocks, end_block);
    schedule.saved_rows = std::max(schedule.saved_rows, batch.first_saved_row + batch.rows);

    for (first = end; !stack.empty() && stack.back().subtree_end == first; stack.pop_back()) {
      if (!stack.back().is_saved) schedule.entries.push_back({Action::kRecompute, stack.back().batch});
      schedule.entries.push_back({Action::kBackward, stack.back().batch});
    }
  }
  return schedule;
}

}  // namespace coppice::learner
