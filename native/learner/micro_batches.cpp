#include "learner/micro_batches.h"

#include <algorithm>

#include "kernels/kv_layout.h"

namespace coppice::learner {
namespace {

// A micro-batch that waits for those which continue it.
struct Waiting {
  MicroBatch batch;
  int subtree_end;
  bool is_kept;
  int end_block;

  int end_tape_row() const { return batch.first_tape_row + (is_kept ? batch.rows : 0); }
};

}  // namespace

int blocks_of(const TreeNode& node) { return ceil_div(node.end, kBlockTokens) - node.begin / kBlockTokens; }

Schedule schedule_tree(const std::vector<TreeNode>& nodes, int batch_rows, int tape_rows) {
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
    const bool is_trunk = end == first;
    if (is_trunk) ++end;

    MicroBatch batch{first, end, static_cast<int>(rows_before[end] - rows_before[first]), 0, 0, 0};
    if (!stack.empty()) {
      const Waiting& below = stack.back();
      batch.first_kv_row = below.batch.first_kv_row + below.batch.rows;
      batch.first_block = below.end_block;
      batch.first_tape_row = below.end_tape_row();
    }
    int end_block = batch.first_block;
    for (int node = first; node < end; ++node) end_block += blocks_of(nodes[node]);
    const bool is_kept = !is_trunk || batch.first_tape_row + batch.rows + batch_rows <= tape_rows;
    stack.push_back({batch, is_trunk ? nodes[first].subtree_end : end, is_kept, end_block});

    schedule.entries.push_back({Move::kForward, batch});
    schedule.batch_rows = std::max(schedule.batch_rows, batch.rows);
    schedule.kv_rows = std::max(schedule.kv_rows, batch.first_kv_row + batch.rows);
    schedule.blocks = std::max(schedule.blocks, end_block);
    schedule.tape_rows = std::max(schedule.tape_rows, batch.first_tape_row + batch.rows);

    for (first = end; !stack.empty() && stack.back().subtree_end == first; stack.pop_back()) {
      if (!stack.back().is_kept) schedule.entries.push_back({Move::kRecompute, stack.back().batch});
      schedule.entries.push_back({Move::kBackward, stack.back().batch});
    }
  }
  return schedule;
}

}  // namespace coppice::learner
