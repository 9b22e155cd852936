// The order in which a tree is computed. It is walked depth first: a micro-batch goes forward, then all that
// continue it go forward and backward, adding to the gradient of its keys and values, and then it goes
// backward itself. So each token is computed once in each direction, and memory holds one path, not the
// batch.
#pragma once

#include <cstdint>
#include <vector>

#include "learner/token_tree.h"

namespace coppice::learner {

// Either whole subtrees side by side, or the one node above a subtree that is too large.
// Its memory lies in three stacks, above that of the micro-batches which it continues.
struct MicroBatch {
  int first_node;
  int end_node;
  int rows;
  int first_kv_row;     // of the gradient of keys and values
  int first_block;      // of the cache
  int first_saved_row;  // of the saved activations
};

enum class Action : uint8_t {
  kForward,
  kRecompute,  // forward again, since there was no room to save its activations
  kBackward,
};

struct Schedule {
  struct Entry {
    Action action;
    MicroBatch batch;
  };

  std::vector<Entry> entries;
  // The most that is in use at once.
  int batch_rows = 0;
  int kv_rows = 0;
  int blocks = 0;
  int saved_rows = 0;
};

// A node that begins inside a block has a copy of that block.
int count_blocks(const TreeNode& node);

// No node has more than `batch_rows`, and `saved_rows` is at least that.
Schedule schedule_tree(const std::vector<TreeNode>& nodes, int batch_rows, int saved_rows);

}  // namespace coppice::learner
