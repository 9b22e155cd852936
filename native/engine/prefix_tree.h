#pragma once

#include <array>
#include <deque>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "engine/block_pool.h"
#include "kernels/kv_cache.h"

namespace coppice {

// A sequence's way down the tree. It holds a reference to each of its blocks.
struct Path {
  std::vector<int> blocks;
  int length = 0;  // in tokens
  int root = -1;   // negative; paths from different roots share nothing
};

// The KV cache's index, addressed by content. A node is one block and the up to 16 tokens that it holds.
//
// - A position that somebody can read never changes. A sequence that continues a partial block appends to
//   it; one that diverges inside a block gets a copy of the part that it shares.
// - So no node is a prefix of a sibling, and the longest match is a neighbour in sorted order.
// - Paths are released from the leaf up, so the block that has been idle for longest is always a leaf.
// - Tokens enter when they are scheduled, ahead of their KV. Later rows of the same step may rely on them,
//   because every layer writes and copies KV before it attends.
class PrefixTree {
 public:
  explicit PrefixTree(int capacity_blocks) : pool_(capacity_blocks) {}

  // Extends `path`, which spells a prefix of `tokens`, as far as the tree has them.
  void follow(Path& path, std::span<const int> tokens);

  // How many available blocks it takes to grow a just-followed path to `length` tokens.
  int blocks_to_grow(const Path& path, int length) const;

  // Adds the rest of `tokens` to a just-followed path. The caller computes their KV in this step, along with
  // the copy that may be returned, whose source is held until end_step().
  std::optional<KvCopy> grow(Path& path, std::span<const int> tokens);

  // A draft's KV goes past the end of a path that has grown in this step and that nobody shares: into the
  // rest of its last block, and into borrowed ones. The tree lists none of it, so nobody can read it.
  bool is_private(const Path& path) const { return pool_.references(path.blocks.back()) == 1; }
  int borrow_block() { return take_block(); }
  // Grows the path to `tokens`, whose KV is in place, and frees the borrowed blocks that it does not need.
  void keep_draft(Path& path, std::span<const int> tokens, std::span<const int> borrowed);

  void end_step();
  void release(Path& path);
  void release_last_block(Path& path);
  void evict_idle();

  const BlockPool& pool() const { return pool_; }

  // Throws unless the tree and the pool agree with each other and with `paths`, which are all the live ones.
  void verify(std::span<const Path* const> paths) const;

 private:
  struct Node {
    int block;
    int parent;  // a block, or a root
    int size;
    std::array<int, kBlockTokens> tokens;

    std::span<const int> content() const { return std::span(tokens).first(size); }
  };

  struct ByParentThenTokens {
    bool operator()(const Node* a, const Node* b) const;
  };

  static Node make_node(int block, const Path& path, size_t depth, std::span<const int> tokens);
  bool diverges(const Path& path) const;
  int take_block();
  void list_tokens(Path& path, std::span<const int> tokens, bool rewrites_block);

  BlockPool pool_;
  std::deque<Node> nodes_;  // by block
  std::set<const Node*, ByParentThenTokens> index_;
  std::vector<int> copy_sources_;
};

}  // namespace coppice
