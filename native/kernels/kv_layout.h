// How both backends store a float32 KvCache. Nothing outside a backend may depend on it.
#pragma once

#include <cstddef>

#include "core/inline.h"
#include "kernels/kv_cache.h"

namespace coppice {

// [block][layer][kv head], and for each head
//   keys    [head_dim][kBlockTokens]   transposed, so that one vector holds a dimension of 16 positions
//   values  [kBlockTokens][value_dim]  zero-padded to whole vectors
// A block is contiguous, so memory is touched only as blocks come into use.
struct KvLayout {
  int layer_count;
  int kv_head_count;
  int head_dim;

  COPPICE_INLINE int value_dim() const { return round_up(head_dim, 16); }
  COPPICE_INLINE size_t key_floats() const { return static_cast<size_t>(head_dim) * kBlockTokens; }
  COPPICE_INLINE size_t head_floats() const {
    return key_floats() + static_cast<size_t>(value_dim()) * kBlockTokens;
  }
  COPPICE_INLINE size_t block_floats() const { return head_floats() * kv_head_count * layer_count; }
};

// One layer of a cache.
struct KvLayer {
  float* blocks;
  KvLayout layout;
  int layer;

  COPPICE_INLINE float* keys(int block, int head) const {
    return blocks + block * layout.block_floats() +
           (layer * layout.kv_head_count + head) * layout.head_floats();
  }
  COPPICE_INLINE float* values(int block, int head) const { return keys(block, head) + layout.key_floats(); }
};

// Both throw unless the dtype is float32.
KvLayout float32_layout(const KvShape& shape);
KvLayer float32_layer(const KvCache& cache, int layer);

}  // namespace coppice
