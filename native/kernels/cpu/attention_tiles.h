// The work of attention's backward pass.
#pragma once

#include <cstddef>

#include "core/views.h"
#include "kernels/kv_layout.h"

namespace coppice::cpu {

constexpr int kTileQueries = 16;

// Consecutive tokens of one path through a tree, which are consecutive rows of a micro-batch.
struct PathSpan {
  int first_row;
  int row_count;
  int first_position;
  const int* blocks;   // of the cache, from position 0
  const int* kv_rows;  // for each position, its row of AttentionGradients::kv_gradient
};

// Up to kTileQueries queries of a span that share a KV head. They are counted row by row, then head by head.
struct QueryTile {
  const PathSpan* span;
  int first_query;
  int query_count;
  int positions;  // that its last query sees
  size_t offset;  // of its floats, within a KV head's share of the workspace
};

// Tiles whose attention weights are held at once.
struct TileWave {
  const QueryTile* tiles;
  int tile_count;
  int positions;       // the most of any tile
  size_t head_floats;  // a KV head's share of the workspace
  float* workspace;
};

struct AttentionGradients {
  KvLayer cache;
  Rows queries;
  Rows outputs;
  Rows output_gradient;
  Rows query_gradient;  // written
  Rows kv_gradient;     // [keys | values], added to
};

// Queries and output gradients, [query][value_dim] each; weights and score gradients, [position][query] each.
COPPICE_INLINE size_t tile_floats(const KvLayout& layout, int positions) {
  return size_t{2} * kTileQueries * (layout.value_dim() + positions);
}

}  // namespace coppice::cpu
