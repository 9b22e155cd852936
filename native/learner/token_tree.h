#pragma once

#include <span>
#include <vector>

namespace coppice::learner {

// A token of the loss. The logits at `position` of its sequence predict it.
struct Target {
  int sequence;
  int position;
  int index;  // as loss::Packing numbers it
};

// A run of positions that some sequences share.
struct TreeNode {
  int parent;  // -1 for a root
  int begin;   // positions
  int end;
  int first_path;  // those of TokenTree::paths() that go through it
  int end_path;
  int subtree_end;  // the first later node that is no descendant

  int rows() const { return end - begin; }
};

// The sequences of a batch as a radix tree, which holds each shared token once.
class TokenTree {
 public:
  // A sequence, as far as the last of its targets needs it.
  struct Path {
    std::span<const int> inputs;
    std::span<const Target> targets;
  };

  // Borrows both. `targets` come by sequence, then by position. Longer runs than `max_rows` are divided.
  TokenTree(std::span<const std::span<const int>> sequences, std::span<const Target> targets, int max_rows);

  const std::vector<TreeNode>& nodes() const { return nodes_; }  // each before its descendants
  const std::vector<Path>& paths() const { return paths_; }

 private:
  void add_children(int parent, int position, int first_path, int end_path, int max_rows,
                    std::vector<TreeNode>& pending) const;

  std::vector<Path> paths_;  // sorted by their inputs
  std::vector<TreeNode> nodes_;
};

}  // namespace coppice::learner
