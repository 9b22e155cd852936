// The paged KV cache, as the callers of a Backend see it.
#pragma once

#include "kernels/precision.h"

namespace coppice {

constexpr int kBlockTokens = 16;

struct KvShape {
  int layer_count;
  int kv_head_count;
  int head_dim;
  KvDType dtype = KvDType::kF32;
};

// Borrowed device memory: blocks of Backend::kv_block_bytes() each, in a layout that only the backend knows.
struct KvCache {
  void* data;
  KvShape shape;
};

// Where a row's keys and values go. A block of -1 means that they are in the cache already.
struct KvSlot {
  int block;
  int offset;
};

// Copies the first `tokens` positions of a block and leaves the target's other positions alone.
struct KvCopy {
  int source;
  int target;
  int tokens;
};

}  // namespace coppice
