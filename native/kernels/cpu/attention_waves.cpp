#include "kernels/cpu/attention_waves.h"

#include <algorithm>

namespace coppice::cpu {

void AttentionWaves::build(std::span<const PathSpan> spans, const KvBlocks& cache, int heads_per_kv,
                           int window) {
  constexpr size_t kWaveFloats = size_t{1} << 19;
  constexpr int kMinWaveTiles = 8;  // so that a long context still has tasks for many threads

  tiles_.clear();
  for (const PathSpan& span : spans) {
    const int queries = span.row_count * heads_per_kv;
    for (int first = 0; first < queries; first += kTileQueries) {
      const int count = std::min(kTileQueries, queries - first);
      const int start = window_start(span.first_position + first / heads_per_kv, window);
      tiles_.push_back({&span, first, count, start / kBlockTokens * kBlockTokens,
                        span.first_position + ceil_div(first + count, heads_per_kv), 0});
    }
  }

  waves_.clear();
  size_t most_floats = 0;
  for (QueryTile& tile : tiles_) {
    const bool is_full = !waves_.empty() && waves_.back().tile_count >= kMinWaveTiles &&
                         waves_.back().head_floats * cache.kv_head_count >= kWaveFloats;
    if (waves_.empty() || is_full) waves_.push_back({&tile, 0, tile.begin, tile.end, 0, nullptr});
    TileWave& wave = waves_.back();
    tile.offset = wave.head_floats;
    ++wave.tile_count;
    wave.begin = std::min(wave.begin, tile.begin);
    wave.end = std::max(wave.end, tile.end);
    wave.head_floats += tile_floats(cache, tile.end - tile.begin);
    most_floats = std::max(most_floats, wave.head_floats * cache.kv_head_count);
  }

  if (most_floats > workspace_floats_) {
    workspace_ = allocate_host(sizeof(float) * most_floats);
    workspace_floats_ = most_floats;
  }
  for (TileWave& wave : waves_) wave.workspace = static_cast<float*>(workspace_.get());
}

}  // namespace coppice::cpu
