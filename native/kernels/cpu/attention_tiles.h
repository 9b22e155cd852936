// The work of attention's backward pass.
#pragma once

#include <cstddef>

#include "kernels/cpu/kv_blocks.h"
#include "kernels/layers.h"

namespace coppice::cpu {

constexpr int kTileQueries = 16;

// Up to kTileQueries queries of a span that share a KV head. They are counted row by row, then head by head.
struct QueryTile {
  const PathSpan* span;
  int first_query;
  int query_count;
  int begin;      // the first position of the first block that any of them sees
  int end;        // one past the position of the last query
  size_t offset;  // of its floats, within a KV head's share of the workspace
};

// Tiles whose attention weights are held at once.
struct TileWave {
  const QueryTile* tiles;
  int tile_count;
  int begin;  // these two span those of all its tiles
  int end;
  size_t head_floats;  // a KV head's share of the workspace
  float* workspace;
};

// Queries and output gradients, [query][dim] each; weights and score gradients, [position][query] each.
COPPICE_INLINE size_t tile_floats(const KvBlocks& cache, int positions) {
  return size_t{2} * kTileQueries * (cache.padded_dim + positions);
}

}  // namespace coppice::cpu
