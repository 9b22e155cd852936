#pragma once

#include <list>
#include <vector>

namespace coppice {

// Counts references to KV blocks. A block is free, held, or idle: unreferenced but still worth keeping.
class BlockPool {
 public:
  struct Taken {
    int block;
    bool evicted;  // it was idle, so its old contents must be forgotten
  };

  explicit BlockPool(int capacity) : capacity_(capacity) {}

  // A held block: a freed one, else one never used, else the one idle for longest. Needs available() > 0.
  Taken take();
  void hold(int block);
  void release(int block);
  // Undoes take(): the block is free, since it holds nothing worth keeping.
  void give_back(int block);
  // Frees the block that has been idle for longest, and returns it. Needs idle() > 0.
  int free_oldest();

  int references(int block) const { return blocks_[block].references; }
  int capacity() const { return capacity_; }
  int held() const { return held_; }
  int idle() const { return static_cast<int>(idle_.size()); }
  int free() const { return capacity_ - static_cast<int>(blocks_.size() - freed_.size()); }
  int available() const { return free() + idle(); }

 private:
  struct Block {
    int references;
    std::list<int>::iterator idle_entry;
  };

  int capacity_;
  int held_ = 0;
  std::vector<Block> blocks_;  // those ever used
  std::vector<int> freed_;
  std::list<int> idle_;  // oldest first
};

}  // namespace coppice
