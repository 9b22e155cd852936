#include "kernels/cpu/kv_cache.h"

#include <algorithm>

#include "core/thread_pool.h"

namespace coppice::cpu {

void write_kv(const KvLayer& cache, std::span<const KvSlot> slots, const Rows& keys, const Rows& values,
              int threads) {
  const size_t head_dim = cache.layout.head_dim;
  const size_t value_dim = cache.layout.value_dim();
  // Head by head, as attention divides its work, so that the lines written are in the right core's cache.
  const int cache_lines = cache.layout.head_dim;
  parallel_rows(cache.layout.kv_head_count * keys.rows, size_t{8} * cache_lines, threads, [&](int item) {
    const int head = item / keys.rows;
    const int row = item % keys.rows;
    const auto [block, offset] = slots[row];
    if (block < 0) return;
    const float* key = keys.row(row) + head * head_dim;
    float* column = cache.keys(block, head) + offset;
    for (size_t dim = 0; dim < head_dim; ++dim) column[dim * kBlockTokens] = key[dim];
    float* value = cache.values(block, head) + offset * value_dim;
    std::fill_n(std::copy_n(values.row(row) + head * head_dim, head_dim, value), value_dim - head_dim, 0.0F);
  });
}

void copy_kv(const KvLayer& cache, std::span<const KvCopy> copies, int threads) {
  if (copies.empty()) return;
  parallel_for(cache.layout.kv_head_count, threads, [&](int head) {
    for (const auto [source, target, tokens] : copies) {
      for (size_t at = 0; at < cache.layout.key_floats(); at += kBlockTokens) {
        std::copy_n(cache.keys(source, head) + at, tokens, cache.keys(target, head) + at);
      }
      std::copy_n(cache.values(source, head), tokens * cache.layout.value_dim(), cache.values(target, head));
    }
  });
}

}  // namespace coppice::cpu
