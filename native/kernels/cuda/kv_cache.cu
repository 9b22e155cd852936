#include <unordered_set>

#include "kernels/cuda/kv_cache.h"
#include "kernels/cuda/quad.h"

namespace coppice::cuda {
namespace {

// A thread takes a quad of one head's dimensions, and pads the values with zeros.
__global__ void write_kv_kernel(KvLayer cache, const KvSlot* slots, Rows keys, Rows values) {
  const KvLayout& layout = cache.layout;
  const QuadPlace own = own_quad(layout.value_dim());
  const int row = own.row / layout.kv_head_count;
  const int head = own.row % layout.kv_head_count;
  if (row >= keys.rows || slots[row].block < 0) return;
  const KvSlot slot = slots[row];
  const Quad key = load_quad(keys.row(row) + head * layout.head_dim, own.first, layout.head_dim);
  float* const column = cache.keys(slot.block, head) + slot.offset;
  COPPICE_CUDA_UNROLL for (int i = 0; i < kQuad; ++i) {
    if (own.first + i < layout.head_dim) column[(own.first + i) * kBlockTokens] = key.at[i];
  }
  wide_at<Quad>(cache.values(slot.block, head) + slot.offset * layout.value_dim() + own.first) =
      load_quad(values.row(row) + head * layout.head_dim, own.first, layout.head_dim);
}

// Block (copy, head).
__global__ void copy_kv_kernel(KvLayer cache, const KvCopy* copies) {
  const KvCopy copy = copies[blockIdx.x];
  const int head = static_cast<int>(blockIdx.y);
  const auto move = [&](const float* source, float* target, int first, int count) {
    store_quad(target, first, count, load_quad(source, first, count));
  };
  for (int at = thread_index() * kQuad; at < cache.layout.head_dim * kBlockTokens;
       at += thread_count() * kQuad) {
    const int dimension_end = at / kBlockTokens * kBlockTokens + copy.tokens;
    move(cache.keys(copy.source, head), cache.keys(copy.target, head), at, dimension_end);
  }
  const int value_floats = copy.tokens * cache.layout.value_dim();
  for (int at = thread_index() * kQuad; at < value_floats; at += thread_count() * kQuad) {
    move(cache.values(copy.source, head), cache.values(copy.target, head), at, value_floats);
  }
}

}  // namespace

void KvUpdates::prepare(Arena& arena, std::span<const KvSlot> slots, std::span<const KvCopy> copies) {
  slots_ = arena.put(slots);
  const std::span<const KvCopy> all = arena.put(copies);
  waves_.clear();
  for (size_t first = 0, end = 0; first < copies.size(); first = end) {
    std::unordered_set<int> read;
    std::unordered_set<int> written;
    for (; end < copies.size(); ++end) {
      const KvCopy& copy = copies[end];
      if (written.contains(copy.source) || written.contains(copy.target) || read.contains(copy.target)) break;
      read.insert(copy.source);
      written.insert(copy.target);
    }
    waves_.push_back(all.subspan(first, end - first));
  }
}

void KvUpdates::write(const Stream& stream, const KvLayer& cache, const Rows& keys,
                      const Rows& values) const {
  const size_t heads = static_cast<size_t>(keys.rows) * cache.layout.kv_head_count;
  launch(stream, thread_for_each_quad("write_kv", heads, cache.layout.value_dim()), write_kv_kernel, cache,
         slots_.data(), keys, values);
}

void KvUpdates::copy(const Stream& stream, const KvLayer& cache) const {
  for (const std::span<const KvCopy> wave : waves_) {
    const dim3 blocks(static_cast<unsigned>(wave.size()), cache.layout.kv_head_count);
    launch(stream, {"copy_kv", blocks, kItemBlockThreads}, copy_kv_kernel, cache, wave.data());
  }
}

}  // namespace coppice::cuda
