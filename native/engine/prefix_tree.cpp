#include "engine/prefix_tree.h"

#include <algorithm>
#include <iterator>
#include <string>

#include "core/error.h"
#include "core/inline.h"

namespace coppice {

bool PrefixTree::ByParentThenTokens::operator()(const Node* a, const Node* b) const {
  if (a->parent != b->parent) return a->parent < b->parent;
  return std::ranges::lexicographical_compare(a->content(), b->content());
}

// The node that holds the part of `tokens` at `depth` blocks along `path`.
PrefixTree::Node PrefixTree::make_node(int block, const Path& path, size_t depth,
                                       std::span<const int> tokens) {
  const auto rest = tokens.subspan(depth * kBlockTokens);
  const int size = static_cast<int>(std::min<size_t>(rest.size(), kBlockTokens));
  Node node{block, depth == 0 ? path.root : path.blocks[depth - 1], size, {}};
  std::ranges::copy(rest.first(size), node.tokens.begin());
  return node;
}

void PrefixTree::follow(Path& path, std::span<const int> tokens) {
  while (path.length < std::ssize(tokens)) {
    const int depth = path.length / kBlockTokens;
    const bool inside_block = path.length % kBlockTokens != 0;
    if (inside_block && !diverges(path)) return;  // It has the whole node, so no sibling goes further.
    const Node wanted = make_node(-1, path, depth, tokens);

    const Node* best = nullptr;
    int matched = 0;
    const auto consider = [&](const Node* node) {
      if (node->parent != wanted.parent) return;
      int common = 0;
      while (common < std::min(node->size, wanted.size) && node->tokens[common] == wanted.tokens[common])
        ++common;
      if (common <= matched) return;
      best = node;
      matched = common;
    };
    if (inside_block) consider(&nodes_[path.blocks.back()]);
    const auto after = index_.lower_bound(&wanted);
    if (after != index_.end()) consider(*after);
    if (after != index_.begin()) consider(*std::prev(after));
    if (!best) return;

    pool_.hold(best->block);
    if (inside_block) {
      pool_.release(path.blocks.back());
      path.blocks.pop_back();
    }
    path.blocks.push_back(best->block);
    path.length = depth * kBlockTokens + matched;
    if (matched < kBlockTokens) return;
  }
}

// Whether the path's last block goes on with somebody else's tokens.
bool PrefixTree::diverges(const Path& path) const {
  const int offset = path.length % kBlockTokens;
  return offset != 0 && nodes_[path.blocks.back()].size > offset;
}

int PrefixTree::blocks_to_grow(const Path& path, int length) const {
  if (length <= path.length) return 0;
  const bool must_copy = diverges(path) && pool_.references(path.blocks.back()) > 1;
  return ceil_div(length, kBlockTokens) - static_cast<int>(path.blocks.size()) + (must_copy ? 1 : 0);
}

std::optional<KvCopy> PrefixTree::grow(Path& path, std::span<const int> tokens) {
  const size_t depth = path.length / kBlockTokens;
  const bool diverging = diverges(path);
  while (path.blocks.size() * kBlockTokens < tokens.size()) path.blocks.push_back(take_block());

  // With no block left for a copy, the last one has no children and no other reader, and is overwritten.
  // That is how a lone sequence can fill the whole cache.
  std::optional<KvCopy> copy;
  if (diverging && pool_.available() > 0) {
    copy = KvCopy{path.blocks[depth], take_block(), path.length % kBlockTokens};
    copy_sources_.push_back(copy->source);
    path.blocks[depth] = copy->target;
  } else if (diverging) {
    index_.erase(&nodes_[path.blocks[depth]]);
  }
  list_tokens(path, tokens, diverging);
  return copy;
}

void PrefixTree::keep_draft(Path& path, std::span<const int> tokens, std::span<const int> borrowed) {
  for (const int block : borrowed) {
    if (path.blocks.size() * kBlockTokens < tokens.size()) {
      path.blocks.push_back(block);
    } else {
      pool_.give_back(block);
    }
  }
  list_tokens(path, tokens, false);
}

// The path has the blocks for `tokens`. If `rewrites_block`, the one in which it ends is not in the index.
void PrefixTree::list_tokens(Path& path, std::span<const int> tokens, bool rewrites_block) {
  size_t depth = path.length / kBlockTokens;
  if (!rewrites_block && path.length % kBlockTokens != 0) {
    // The node is a prefix of no sibling, so it keeps its place in the order as it grows.
    Node& node = nodes_[path.blocks[depth++]];
    for (size_t at = path.length; at < tokens.size() && node.size < kBlockTokens; ++at)
      node.tokens[node.size++] = tokens[at];
  }
  for (; depth < path.blocks.size(); ++depth) {
    const int block = path.blocks[depth];
    nodes_[block] = make_node(block, path, depth, tokens);
    index_.insert(&nodes_[block]);
  }
  path.length = static_cast<int>(tokens.size());
}

int PrefixTree::take_block() {
  const auto [block, evicted] = pool_.take();
  if (evicted) index_.erase(&nodes_[block]);
  if (block >= std::ssize(nodes_)) nodes_.resize(block + 1);
  return block;
}

void PrefixTree::end_step() {
  for (const int block : copy_sources_) pool_.release(block);
  copy_sources_.clear();
}

void PrefixTree::release(Path& path) {
  while (!path.blocks.empty()) release_last_block(path);
}

void PrefixTree::release_last_block(Path& path) {
  pool_.release(path.blocks.back());
  path.blocks.pop_back();
  path.length = static_cast<int>(path.blocks.size()) * kBlockTokens;
}

void PrefixTree::evict_idle() {
  while (pool_.idle() > 0) index_.erase(&nodes_[pool_.free_oldest()]);
}

void PrefixTree::verify(std::span<const Path* const> paths) const {
  const auto require = [](bool holds, const char* what) {
    if (!holds) throw Error("INTERNAL", std::string("prefix tree: ") + what);
  };
  require(pool_.held() + pool_.idle() + pool_.free() == pool_.capacity(), "blocks do not add up");
  require(std::ssize(index_) == pool_.held() + pool_.idle(), "a used block is not in the tree");

  std::vector<int> references(nodes_.size());
  std::vector<bool> in_tree(nodes_.size());
  for (const int block : copy_sources_) ++references[block];
  for (const Path* path : paths) {
    for (const int block : path->blocks) ++references[block];
  }
  for (const Node* node : index_) in_tree[node->block] = true;
  for (const Node& node : nodes_) {
    require(references[node.block] == pool_.references(node.block), "a reference count is wrong");
  }
  const Node* previous = nullptr;
  for (const Node* node : index_) {
    require(node->parent < 0 || (in_tree[node->parent] && nodes_[node->parent].size == kBlockTokens),
            "a parent is missing or partial");
    require(!previous || ByParentThenTokens()(previous, node), "the nodes are out of order");
    require(!previous || previous->parent != node->parent || previous->size > node->size ||
                !std::ranges::equal(previous->content(), node->content().first(previous->size)),
            "a node is a prefix of its sibling");
    previous = node;
  }
}

}  // namespace coppice
