#pragma once

#include <span>
#include <vector>

#include "core/memory.h"
#include "kernels/cpu/attention_tiles.h"

namespace coppice::cpu {

// Divides a micro-batch into tiles, and those into waves that stay in the cache. Used by every layer with its
// window.
class AttentionWaves {
 public:
  // Borrows the spans.
  void build(std::span<const PathSpan> spans, const KvBlocks& cache, int heads_per_kv, int window);
  std::span<const TileWave> waves() const { return waves_; }

 private:
  std::vector<QueryTile> tiles_;
  std::vector<TileWave> waves_;
  Buffer workspace_;
  size_t workspace_floats_ = 0;
};

}  // namespace coppice::cpu
