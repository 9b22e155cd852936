// How a GPU stores a KvCache, which is float32 there. Nothing outside the backend may depend on it.
#pragma once

#include <cstddef>

#include "core/error.h"
#include "core/inline.h"
#include "kernels/kv_cache.h"

namespace coppice {

// [block][layer][kv head], and for each head
//   keys    [head_dim][kBlockTokens]   transposed, so that one vector holds a dimension of 16 positions
//   values  [kBlockTokens][value_dim]  zero-padded to whole vectors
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
inline KvLayout float32_layout(const KvShape& shape) {
  if (shape.dtype != KvDType::kF32)
    throw Error("UNAVAILABLE", "a GPU's KV cache can only be float32: use `kvDtype: f32`, or the CPU");
  return {shape.layer_count, shape.kv_head_count, shape.head_dim};
}

inline KvLayer float32_layer(const KvCache& cache, int layer) {
  return {static_cast<float*>(cache.data), float32_layout(cache.shape), layer};
}

}  // namespace coppice
