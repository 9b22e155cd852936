// How the CPU stores a KvCache: [block][layer][kv head], so that memory is touched only as blocks come into
// use. A head of a block is made of panels of 16 x 16 elements, whose rows are vectors:
//   keys    [dim][position]
//   scales  [2][position]               only in int8: float32, of the keys and then of the values
//   values  [dim / 16][position][dim]   zero-padded to whole panels
//
// In int8, two neighbouring rows of a panel are interleaved, as [row / 2][lane][2]. Keys are zero-padded too,
// and rotated by a Hadamard matrix, which spreads their outlying channels over the head.
//
// Only float32 holds infinities. The other types hold NaN for whatever is not finite once rounded, since an
// infinite key could score -Inf and go unnoticed. In int8 that NaN is the key's scale, for a value too.
#pragma once

#include <cstddef>
#include <span>

#include "core/inline.h"
#include "kernels/kv_cache.h"

namespace coppice::cpu {

COPPICE_INLINE constexpr size_t kv_element_bytes(KvDType dtype) {
  return dtype == KvDType::kF32 ? 4 : dtype == KvDType::kInt8 ? 1 : 2;
}

COPPICE_INLINE constexpr size_t kv_panel_bytes(KvDType dtype) {
  return kv_element_bytes(dtype) * kBlockTokens * kBlockTokens;
}

// One layer of a cache.
struct KvBlocks {
  char* data;
  KvDType dtype;
  int kv_head_count;
  int head_dim;
  int padded_dim;  // in whole panels
  size_t scales_offset;
  size_t values_offset;
  size_t head_bytes;
  size_t block_bytes;

  COPPICE_INLINE char* head(int block, int kv_head) const {
    return data + block * block_bytes + kv_head * head_bytes;
  }
  COPPICE_INLINE float* key_scales(char* head) const {
    return reinterpret_cast<float*>(head + scales_offset);
  }
  COPPICE_INLINE float* value_scales(char* head) const { return key_scales(head) + kBlockTokens; }
  // How many dimensions are rotated together: the largest power of two that divides them.
  COPPICE_INLINE int rotation_dims() const { return padded_dim & -padded_dim; }
};

size_t kv_block_bytes(const KvShape& shape);
KvBlocks kv_blocks(const KvCache& cache, int layer);

void copy_kv(const KvBlocks& cache, std::span<const KvCopy> copies, int threads);

}  // namespace coppice::cpu
