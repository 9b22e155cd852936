// Causal attention over the paged cache. A task takes one KV head and one group of rows, and folds the
// segments of each query from left to right into its running (maximum, sum, output). All the queries of a
// run read its segment together, in two small matrix products.
//
// In int8 both products are of integers. Each query is rounded to 16 bits, and so are its weights for each
// segment, after taking in the values' scales.
#include "core/scratch.h"
#include "core/thread_pool.h"
#include "kernels/cpu/attention_product.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/kv_rounding.h"
#include "kernels/cpu/simd/exp.h"
#include "kernels/cpu/simd/pairs.h"

namespace coppice::COPPICE_ISA {
namespace {

using cpu::AttentionPass;

static_assert(kBlockTokens == kLanes);

constexpr int kWeighBatch = greater(2, kExpBatch);  // vectors
// Of the lookahead, for each query.
constexpr int kWeighSteps = 1 + kSegmentBlocks / kWeighBatch;

// Positions [begin, end) of a segment.
struct Visible {
  int begin;
  int end;
};

// Queries [first, end) of a group.
struct QueryRange {
  int first;
  int end;
};

class HeadTask {
 public:
  // `workspace` is the KV head's share.
  HeadTask(const cpu::KvBlocks& cache, const AttentionParams& params, const cpu::AttentionTask& task,
           int kv_head, int heads_per_kv, float* workspace)
      : cache_(cache),
        params_(params),
        task_(task),
        kv_head_(kv_head),
        heads_per_kv_(heads_per_kv),
        is_int8_(cache.dtype == KvDType::kInt8),
        own_{task.first_query, task.first_query + task.query_count},
        step_(static_cast<size_t>(task.group.row_count) * heads_per_kv * kLanes),
        workspace_(workspace) {
    const int vecs = cache.padded_dim / kLanes;
    queries_ = thread_scratch(step_ * (2 * vecs + kSegmentBlocks + 2) + cache.padded_dim);
    outputs_ = queries_ + vecs * step_;
    weights_ = outputs_ + vecs * step_;
    sums_ = weights_ + kSegmentBlocks * step_;
    maxima_ = sums_ + step_;
    query_units_ = maxima_ + step_ / kLanes;
    weight_units_ = query_units_ + step_ / kLanes;
    head_ = maxima_ + step_;
  }

  void run(const Rows& queries, const Rows& out) {
    RunFinder finder(task_.group, params_.window, task_.segments);
    AttentionRun runs[2];
    const auto find = [&](AttentionRun& run) {
      while (finder.next(run)) {
        if (const QueryRange range = queries_of(run); range.first < range.end) return true;
      }
      return false;
    };
    bool has_run = find(runs[0]);
    if (!has_run) return;  // Windows leave gaps between the scores of a group.
    look_ahead(runs, task_.query_count);
    start(queries);
    for (int current = 0; has_run; current ^= 1) {
      has_run = find(runs[current ^ 1]);
      lookahead_.finish();
      fold(runs[current], has_run ? &runs[current ^ 1] : nullptr);
    }
    if (task_.pass != AttentionPass::kScores) finish(out);
  }

 private:
  void start(const Rows& queries) {
    for (int query = own_.first; query < own_.end; ++query) {
      lookahead_.step();
      if (task_.pass != AttentionPass::kOutputs) read_query(head_in(queries, query), query);
      for (int vec = 0; vec < task_.vec_count; ++vec) store(at(outputs_, vec, query), zeros());
      store(at(sums_, 0, query), zeros());
      maxima_[query] = -kInfinity;
    }
  }

  void read_query(const float* source, int query) {
    const Vec scale = splat(params_.scale);
    for (int dim = 0; dim < cache_.head_dim; dim += kLanes) {
      store(is_int8_ ? head_ + dim : at(queries_, dim / kLanes, query),
            load_some(source + dim, cache_.head_dim - dim) * scale);
    }
    if (!is_int8_) return;
    rotate_head(cache_, head_);
    const int limit = lesser(INT16_MAX, INT32_MAX / 128 / cache_.padded_dim);  // so that no sum overflows
    query_units_[query] =
        quantize_head(head_, cache_.padded_dim, static_cast<float>(limit), at(queries_, 0, query), step_);
  }

  void fold(const AttentionRun& run, const AttentionRun* next) {
    const auto [first, end] = queries_of(run);
    find_heads(run, heads_);
    const bool has_scores = task_.pass != AttentionPass::kOutputs;
    const bool has_outputs = task_.pass != AttentionPass::kScores;
    const int tile_steps = run.block_count * task_.vec_count * (has_scores + has_outputs) *
                           static_cast<int>(cpu::kv_panel_bytes(cache_.dtype) / Lookahead::kStepBytes);
    look_ahead(
        next, tile_steps * ceil_div(end - first, kAttentionRows) + has_outputs * (end - first) * kWeighSteps);

    // Lanes that a query does not see hold anything until weigh() masks them.
    float* scores = weights_;
    if (task_.pass != AttentionPass::kWhole) {
      const int segment = run.first_position / kSegmentTokens - task_.segments.begin;
      scores = workspace_ + task_.offset + segment * step_ * kSegmentBlocks;
    }
    if (has_scores) {
      multiply_segment(
          {cache_.dtype, false, heads_, 0, run.block_count, queries_, scores, step_, query_units_}, first,
          end - first, 0, is_int8_ ? cache_.padded_dim : cache_.head_dim, lookahead_);
    }
    if (!has_outputs) return;

    if (sees_all(run)) {
      constexpr Visible kAll{0, kSegmentTokens};
      is_int8_ ? weigh<true, true>(scores, {first, end}, kAll)
               : weigh<false, true>(scores, {first, end}, kAll);
      return add_positions({first, end}, kAll);
    }
    Visible any{kSegmentTokens, 0};
    Visible all{0, kSegmentTokens};
    for (int row = run.first_row; row < run.first_row + run.row_count; ++row) {
      const Visible seen = visible(run, row);
      any = {lesser(any.begin, seen.begin), greater(any.end, seen.end)};
      all = {greater(all.begin, seen.begin), lesser(all.end, seen.end)};
      const QueryRange own{greater(first, row * heads_per_kv_), lesser(end, (row + 1) * heads_per_kv_)};
      is_int8_ ? weigh<true, false>(scores, own, seen) : weigh<false, false>(scores, own, seen);
    }
    // An integer times a weight of 0 is 0, whatever the slot held before.
    if (is_int8_ || (any.begin == all.begin && any.end == all.end)) return add_positions({first, end}, any);
    for (int query = first; query < end; query += kAttentionRows)
      add_visible(run, {query, lesser(query + kAttentionRows, end)});
  }

  bool sees_all(const AttentionRun& run) const {
    for (int row = run.first_row; row < run.first_row + run.row_count; ++row) {
      if (const Visible seen = visible(run, row); seen.end - seen.begin < kSegmentTokens) return false;
    }
    return true;
  }

  void finish(const Rows& out) const {
    for (int query = own_.first; query < own_.end; ++query) {
      const Vec scale = splat(1 / sum_lanes(load(at(sums_, 0, query))));
      float* target = head_in(out, query);
      for (int vec = 0; vec < task_.vec_count; ++vec) {
        const int dim = (task_.first_vec + vec) * kLanes;
        store_some(target + dim, cache_.head_dim - dim, load(at(outputs_, vec, query)) * scale);
      }
    }
  }

  float* at(float* vectors, int vec, int query) const { return vectors + vec * step_ + query * kLanes; }

  float* head_in(const Rows& activations, int query) const {
    const int head = kv_head_ * heads_per_kv_ + query % heads_per_kv_;
    return activations.row(task_.group.rows[query / heads_per_kv_].row) + head * cache_.head_dim;
  }

  QueryRange queries_of(const AttentionRun& run) const {
    return {greater(own_.first, run.first_row * heads_per_kv_),
            lesser(own_.end, (run.first_row + run.row_count) * heads_per_kv_)};
  }

  // Never empty, since a run has only rows that see some of it.
  Visible visible(const AttentionRun& run, int row) const {
    const int position = task_.group.rows[row].position;
    return {greater(0, window_start(position, params_.window) - run.first_position),
            lesser(kSegmentTokens, position + 1 - run.first_position)};
  }

  // The last block stands in for those that a run lacks.
  void find_heads(const AttentionRun& run, char* (&heads)[kSegmentBlocks]) const {
    for (int block = 0; block < kSegmentBlocks; ++block)
      heads[block] = cache_.head(run.blocks[lesser(block, run.block_count - 1)], kv_head_);
  }

  size_t values_offset(int vec) const {
    return cache_.values_offset + (task_.first_vec + vec) * cpu::kv_panel_bytes(cache_.dtype);
  }

  // At what the task will read of `next`.
  void look_ahead(const AttentionRun* next, int steps) {
    if (!next) return lookahead_.start(heads_, 0, 0, steps);
    char* heads[kSegmentBlocks];
    find_heads(*next, heads);
    if (task_.pass == AttentionPass::kScores) return lookahead_.start(heads, 0, cache_.scales_offset, steps);
    if (task_.pass == AttentionPass::kWhole) return lookahead_.start(heads, 0, cache_.head_bytes, steps);
    lookahead_.start(heads, cache_.scales_offset, cache_.values_offset, 1);
    lookahead_.finish();
    lookahead_.start(heads, values_offset(0), values_offset(task_.vec_count), steps);
  }

  // Turns each query's scores into exp(score - maximum), rescaling what it has gathered if the maximum grows.
  // A loop over the queries for each stage lets their chains of dependent steps overlap.
  template <bool IsInt8, bool SeesAll>
  __attribute__((noinline)) void weigh(const float* scores, QueryRange queries, Visible seen) {
    const size_t step = step_;
    float* const weights = weights_;
    float* const sums = sums_;
    float* const maxima = maxima_;
    const auto masked = [seen](Vec values, int block, float fill) __attribute__((always_inline)) {
      if constexpr (SeesAll) return values;
      return drop_first(keep_first(values, seen.end - block * kLanes, fill), seen.begin - block * kLanes,
                        fill);
    };
    const float* scales[kSegmentBlocks];  // of the keys, and then of the values
    COPPICE_UNROLL for (int v = 0; v < kSegmentBlocks; ++v) scales[v] = cache_.key_scales(heads_[v]);

    constexpr bool kChangesScores = IsInt8 || !SeesAll;
    for (int query = queries.first; query < queries.end; ++query) {
      lookahead_.step();
      Vec highest = splat(-kInfinity);
      COPPICE_UNROLL for (int v = 0; v < kSegmentBlocks; ++v) {
        Vec score = load(scores + v * step + query * kLanes);
        if constexpr (IsInt8) score = score * load(scales[v]);
        score = masked(score, v, -kInfinity);
        if constexpr (kChangesScores) store(weights + v * step + query * kLanes, score);
        highest = max(highest, score);
      }
      if (greater_bits(highest, splat(maxima[query])) != 0) raise_maximum(query, max_lane(highest));
    }
    if constexpr (kChangesScores) scores = weights;

    for (int query = queries.first; query < queries.end; ++query) {
      const Vec maximum = splat(maxima[query]);
      Vec sum = load(sums + query * kLanes);
      COPPICE_UNROLL for (int first = 0; first < kSegmentBlocks; first += kWeighBatch) {
        const size_t at = first * step + query * kLanes;
        if (!SeesAll && !IsInt8 && first * kLanes >= seen.end) break;
        lookahead_.step();
        Vec exponents[kWeighBatch];
        Vec powers[kWeighBatch];
        COPPICE_UNROLL for (int v = 0; v < kWeighBatch; ++v) exponents[v] =
            clamp_exponent(load(scores + at + v * step) - maximum);
        exp_clamped(exponents, powers);
        COPPICE_UNROLL for (int v = 0; v < kWeighBatch; ++v) {
          sum = sum + powers[v];
          if constexpr (IsInt8)
            powers[v] = masked(powers[v] * load(scales[first + v] + kLanes), first + v, 0);
          store(weights + at + v * step, powers[v]);
        }
      }
      store(sums + query * kLanes, sum);  // A NaN gets to the output this way, whatever integers make of it.
    }
    if constexpr (IsInt8) round_weights(queries);
  }

  void raise_maximum(int query, float maximum) {
    const float before = maxima_[query];
    maxima_[query] = maximum;
    if (before == -kInfinity) return;  // It has gathered nothing, or NaN.
    const Vec shrink = exp_nonpositive(splat(before - maximum));
    for (int vec = 0; vec < task_.vec_count; ++vec)
      store(at(outputs_, vec, query), load(at(outputs_, vec, query)) * shrink);
    store(at(sums_, 0, query), load(at(sums_, 0, query)) * shrink);
  }

  void round_weights(QueryRange queries) {
    const size_t step = step_;
    float* const units = weight_units_;
    float* weights = at(weights_, 0, queries.first);
    for (int query = queries.first; query < queries.end; ++query, weights += kLanes) {
      Vec own[kSegmentBlocks];
      COPPICE_UNROLL for (int v = 0; v < kSegmentBlocks; ++v) own[v] = load(weights + v * step);
      const float largest = max_lane(max(max(own[0], own[1]), max(own[2], own[3])));
      const Vec factor = splat(factor_to(INT16_MAX, largest));
      COPPICE_UNROLL for (int v = 0; v < kSegmentBlocks; ++v)
          store_shorts(weights + v * step, own[v] * factor);
      units[query] = largest * (1.0F / INT16_MAX);
    }
  }

  // A query never touches a float that it does not see, not even with weight 0: it could be NaN. So a tile
  // takes the positions that all its queries see, and each row takes those before and after them alone.
  void add_visible(const AttentionRun& run, QueryRange tile) {
    const int first_row = tile.first / heads_per_kv_;
    const int last_row = (tile.end - 1) / heads_per_kv_;
    Visible common{0, kSegmentTokens};
    for (int row = first_row; row <= last_row; ++row) {
      const Visible own = visible(run, row);
      common = {greater(common.begin, own.begin), lesser(common.end, own.end)};
    }
    const auto add_each_row = [&](int begin, int end) {
      for (int row = first_row; begin < end && row <= last_row; ++row) {
        const Visible own = visible(run, row);
        add_positions({greater(tile.first, row * heads_per_kv_), lesser(tile.end, (row + 1) * heads_per_kv_)},
                      {greater(begin, own.begin), lesser(end, own.end)});
      }
    };
    add_each_row(0, common.begin);
    add_positions(tile, common);
    add_each_row(greater(common.begin, common.end), kSegmentTokens);
  }

  // outputs += weights * values
  void add_positions(QueryRange queries, Visible positions) {
    multiply_segment({cache_.dtype, true, heads_, values_offset(0), task_.vec_count, weights_, outputs_,
                      step_, weight_units_},
                     queries.first, queries.end - queries.first, positions.begin, positions.end, lookahead_);
  }

  const cpu::KvBlocks cache_;
  const AttentionParams params_;
  const cpu::AttentionTask task_;
  int kv_head_;
  int heads_per_kv_;
  bool is_int8_;
  QueryRange own_;
  size_t step_;  // a vector for each query of the group, in floats
  float* workspace_;

  float* queries_;       // [dim / 16][query][16], scaled
  float* outputs_;       // [dim / 16][query][16], of the task's dimensions, not yet divided by the sum
  float* weights_;       // [block][query][16], of the current run
  float* sums_;          // [query][16]
  float* maxima_;        // [query]
  float* query_units_;   // [query], in int8
  float* weight_units_;  // [query], in int8
  float* head_;          // [dim], for a query on its way to integers

  char* heads_[kSegmentBlocks] = {};  // of the current run
  Lookahead lookahead_ = {};
};

}  // namespace

void attention(const cpu::KvBlocks& cache, const AttentionParams& params, const cpu::AttentionWork& work,
               const Rows& queries, const Rows& out, int threads) {
  const int heads_per_kv = queries.cols / cache.head_dim / cache.kv_head_count;
  parallel_for(cache.kv_head_count * work.task_count, threads, [&](int index) {
    const int kv_head = index / work.task_count;
    HeadTask(cache, params, work.tasks[index % work.task_count], kv_head, heads_per_kv,
             work.workspace + kv_head * work.head_floats)
        .run(queries, out);
  });
}

}  // namespace coppice::COPPICE_ISA
