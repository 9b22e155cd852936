#include "kernels/attention_plan.h"

#include <algorithm>

namespace coppice {
namespace {

// How many leading blocks two tables share, up to `limit`. Paths through a tree never meet again once they
// have parted, so a bisection finds it.
int count_shared_blocks(std::span<const int> a, std::span<const int> b, int limit) {
  int high = std::min({limit, static_cast<int>(a.size()), static_cast<int>(b.size())});
  if (high == 0 || a[high - 1] == b[high - 1]) return high;
  int low = 0;
  for (--high; low < high;) {
    const int middle = low + (high - low) / 2;
    if (a[middle] == b[middle]) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace

void AttentionPlan::build(std::span<const SequenceSpan> spans) {
  spans_.clear();
  for (const SequenceSpan& span : spans) spans_.push_back({&span, 0, 0});
  unsorted_.clear();
  if (spans_.size() > 1) unsorted_.emplace_back(spans_);
  while (!unsorted_.empty()) {
    const std::span<Span> subtree = unsorted_.back();
    unsorted_.pop_back();
    sort_subtree(subtree);
  }
  rows_.clear();
  tables_.clear();
  for (const Span& span : spans_) {
    for (int i = 0; i < span.source->row_count; ++i) {
      rows_.push_back({span.source->first_row + i, span.source->first_position + i});
      tables_.push_back(span.source->blocks.data());
    }
  }
}

// Sorts by the first block in which any of the spans differ, and leaves each branch for later.
void AttentionPlan::sort_subtree(std::span<Span> subtree) {
  constexpr int kEnded = -1;
  const Span first = subtree.front();
  int depth = INT_MAX;
  for (const Span& span : subtree)
    depth = count_shared_blocks(first.source->blocks, span.source->blocks, depth);
  for (Span& span : subtree) {
    span.shared_blocks = depth;
    span.next_block = depth < std::ssize(span.source->blocks) ? span.source->blocks[depth] : kEnded;
  }
  std::ranges::sort(subtree, {}, &Span::next_block);
  subtree.front().shared_blocks = first.shared_blocks;
  for (size_t begin = 0, end = 0; begin < subtree.size(); begin = end) {
    while (end < subtree.size() && subtree[end].next_block == subtree[begin].next_block) ++end;
    // A branch of all the spans would mean tables that are no tree, and no progress.
    if (end - begin > 1 && end - begin < subtree.size() && subtree[begin].next_block != kEnded)
      unsorted_.push_back(subtree.subspan(begin, end - begin));
  }
}

}  // namespace coppice
