#include "kernels/cpu/cpu_attention.h"

namespace coppice::cpu {
namespace {

int count_heads_per_kv(const KvShape& shape, const Rows& queries) {
  return queries.cols / shape.head_dim / shape.kv_head_count;
}

}  // namespace

void ForwardAttention::prepare(const StepLayout& step) {
  step_ = step;
  plan_.build(step.spans);
  schedules_.expire();
}

void ForwardAttention::write_kv(const KvCache& cache, int layer, const Rows& keys, const Rows& values) const {
  kernels_.write_kv(kv_blocks(cache, layer), step_.slots.data(), keys, values, threads_);
}

void ForwardAttention::copy_kv(const KvCache& cache, int layer) const {
  cpu::copy_kv(kv_blocks(cache, layer), step_.copies, threads_);
}

void ForwardAttention::run(const KvCache& cache, int layer, const AttentionParams& params,
                           const Rows& queries, const Rows& out) {
  const int heads_per_kv = count_heads_per_kv(cache.shape, queries);
  const AttentionSchedule& schedule =
      schedules_.get(params.window, heads_per_kv, [&](AttentionSchedule& stale) {
        stale.build(plan_, cache.shape, heads_per_kv, params.window, threads_);
      });
  for (const AttentionWork& work : {schedule.scores(), schedule.outputs()}) {
    if (work.task_count > 0)
      kernels_.attention(kv_blocks(cache, layer), params, work, queries, out, threads_);
  }
}

void BackwardAttention::prepare(std::span<const PathSpan> spans) {
  spans_ = spans;
  waves_.expire();
}

void BackwardAttention::run(const KvCache& cache, int layer, const AttentionParams& params,
                            const AttentionGradients& gradients) {
  const KvBlocks blocks = kv_blocks(cache, layer);
  const int heads_per_kv = count_heads_per_kv(cache.shape, gradients.queries);
  const AttentionWaves& waves = waves_.get(params.window, heads_per_kv, [&](AttentionWaves& stale) {
    stale.build(spans_, blocks, heads_per_kv, params.window);
  });
  for (const TileWave& wave : waves.waves())
    kernels_.attention_backward(blocks, params, gradients, wave, threads_);
}

}  // namespace coppice::cpu
