#include "learner/token_tree.h"

#include <algorithm>

#include "core/inline.h"

namespace coppice::learner {

TokenTree::TokenTree(std::span<const std::span<const int>> sequences, std::span<const Target> targets,
                     int max_rows) {
  while (!targets.empty()) {
    const int sequence = targets.front().sequence;
    const size_t count = std::ranges::upper_bound(targets, sequence, {}, &Target::sequence) - targets.begin();
    paths_.push_back({sequences[sequence].first(targets[count - 1].position + 1), targets.first(count)});
    targets = targets.subspan(count);
  }
  std::ranges::sort(paths_, [](const Path& a, const Path& b) {
    if (std::ranges::equal(a.inputs, b.inputs)) return a.targets.data() < b.targets.data();
    return std::ranges::lexicographical_compare(a.inputs, b.inputs);
  });

  std::vector<TreeNode> pending;
  add_children(-1, 0, 0, static_cast<int>(paths_.size()), max_rows, pending);
  while (!pending.empty()) {
    const TreeNode node = nodes_.emplace_back(pending.back());
    pending.pop_back();
    add_children(static_cast<int>(nodes_.size()) - 1, node.end, node.first_path, node.end_path, max_rows,
                 pending);
  }

  for (int index = static_cast<int>(nodes_.size()) - 1; index >= 0; --index) {
    TreeNode& node = nodes_[index];
    node.subtree_end = std::max(node.subtree_end, index + 1);
    if (node.parent >= 0)
      nodes_[node.parent].subtree_end = std::max(nodes_[node.parent].subtree_end, node.subtree_end);
  }
}

// One for each token that the paths have at `position`, last first.
void TokenTree::add_children(int parent, int position, int first_path, int end_path, int max_rows,
                             std::vector<TreeNode>& pending) const {
  while (first_path < end_path && std::ssize(paths_[first_path].inputs) == position) ++first_path;
  while (first_path < end_path) {
    const auto last = paths_[end_path - 1].inputs.subspan(position);
    int first = end_path - 1;
    while (first > first_path && paths_[first - 1].inputs[position] == last.front()) --first;
    // In sorted order, what the first and the last have in common, all have.
    const auto shared =
        std::ranges::mismatch(last, paths_[first].inputs.subspan(position)).in1 - last.begin();
    const int rows = ceil_div(static_cast<int>(shared), ceil_div(static_cast<int>(shared), max_rows));
    pending.push_back({parent, position, position + rows, first, end_path, 0});
    end_path = first;
  }
}

}  // namespace coppice::learner
