#include "engine/block_pool.h"

namespace coppice {

BlockPool::Taken BlockPool::take() {
  const bool evicted = free() == 0;
  if (evicted) free_oldest();
  if (freed_.empty()) {
    freed_.push_back(static_cast<int>(blocks_.size()));
    blocks_.emplace_back();
  }
  const int block = freed_.back();
  freed_.pop_back();
  blocks_[block].references = 1;
  ++held_;
  return {block, evicted};
}

void BlockPool::hold(int block) {
  if (blocks_[block].references++ > 0) return;
  idle_.erase(blocks_[block].idle_entry);
  ++held_;
}

void BlockPool::release(int block) {
  if (--blocks_[block].references > 0) return;
  blocks_[block].idle_entry = idle_.insert(idle_.end(), block);
  --held_;
}

void BlockPool::give_back(int block) {
  blocks_[block].references = 0;
  freed_.push_back(block);
  --held_;
}

int BlockPool::free_oldest() {
  freed_.push_back(idle_.front());
  idle_.pop_front();
  return freed_.back();
}

}  // namespace coppice
