#include "kernels/cpu/kv_blocks.h"

#include <algorithm>

#include "core/thread_pool.h"

namespace coppice::cpu {
namespace {

void copy_positions(const KvBlocks& cache, char* source, char* target, size_t tokens) {
  const bool is_int8 = cache.dtype == KvDType::kInt8;
  const size_t interleaved = is_int8 ? 2 : 1;  // rows
  const size_t lane_bytes = interleaved * kv_element_bytes(cache.dtype);
  const size_t row_bytes = lane_bytes * kBlockTokens;
  for (size_t at = 0; at < cache.scales_offset; at += row_bytes)
    std::copy_n(source + at, tokens * lane_bytes, target + at);
  if (is_int8) {
    std::copy_n(cache.key_scales(source), tokens, cache.key_scales(target));
    std::copy_n(cache.value_scales(source), tokens, cache.value_scales(target));
  }
  const size_t whole_bytes = tokens / interleaved * row_bytes;
  for (size_t at = cache.values_offset; at < cache.head_bytes; at += kv_panel_bytes(cache.dtype)) {
    std::copy_n(source + at, whole_bytes, target + at);
    if (tokens % interleaved == 0) continue;
    for (size_t i = at + whole_bytes; i < at + whole_bytes + row_bytes; i += lane_bytes)
      target[i] = source[i];
  }
}

KvBlocks layout_of(const KvShape& shape) {
  constexpr size_t kLineBytes = 64;
  const bool is_int8 = shape.dtype == KvDType::kInt8;
  const int padded_dim = round_up(shape.head_dim, kBlockTokens);
  const size_t dim_bytes = kBlockTokens * kv_element_bytes(shape.dtype);
  const size_t scales_offset = round_up(dim_bytes * (is_int8 ? padded_dim : shape.head_dim), kLineBytes);
  const size_t values_offset = scales_offset + (is_int8 ? sizeof(float) * 2 * kBlockTokens : 0);
  const size_t head_bytes = values_offset + dim_bytes * padded_dim;
  return {.data = nullptr,
          .dtype = shape.dtype,
          .kv_head_count = shape.kv_head_count,
          .head_dim = shape.head_dim,
          .padded_dim = padded_dim,
          .scales_offset = scales_offset,
          .values_offset = values_offset,
          .head_bytes = head_bytes,
          .block_bytes = head_bytes * shape.kv_head_count * shape.layer_count};
}

}  // namespace

size_t kv_block_bytes(const KvShape& shape) { return layout_of(shape).block_bytes; }

KvBlocks kv_blocks(const KvCache& cache, int layer) {
  KvBlocks blocks = layout_of(cache.shape);
  blocks.data = static_cast<char*>(cache.data) + blocks.head_bytes * blocks.kv_head_count * layer;
  return blocks;
}

void copy_kv(const KvBlocks& cache, std::span<const KvCopy> copies, int threads) {
  if (copies.empty()) return;
  parallel_for(cache.kv_head_count, threads, [&](int head) {
    for (const auto [source, target, tokens] : copies)
      copy_positions(cache, cache.head(source, head), cache.head(target, head), tokens);
  });
}

}  // namespace coppice::cpu
