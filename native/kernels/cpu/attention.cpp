// Causal attention over the paged cache. A task takes one KV head and one group of rows, and folds the
// segments of each query from left to right into its running (maximum, sum, output). All the queries of a
// run read its segment together, in two small matrix products.
#include "core/scratch.h"
#include "core/thread_pool.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/exp.h"
#include "kernels/cpu/simd/specialize.h"

namespace coppice::COPPICE_ISA {
namespace {

static_assert(kBlockTokens == kLanes);

// Brings the next run's blocks into the cache, a few lines at a time, while this run is computed.
struct Lookahead {
  const float* blocks[kSegmentBlocks];
  int block_count;
  size_t done_floats;
  size_t total_floats;
  size_t floats_per_call;

  COPPICE_INLINE void advance() {
    const size_t end = lesser(done_floats + floats_per_call, total_floats);
    for (int block = 0; block < block_count; ++block) {
      for (size_t at = done_floats; at < end; at += kLanes) __builtin_prefetch(blocks[block] + at, 0, 2);
    }
    done_floats = end;
  }
};

// sums[row][v] += sum over k < depth of left[row][k] * right[v][k], where right[v][k] is a vector.
template <size_t LeftStride, int Height, int Width>
COPPICE_INLINE void multiply_add(Vec (&sums)[Height][Width], const float* left,
                                 const float* const (&right)[Width], size_t right_stride, int depth) {
  const auto add_term = [&](int k) __attribute__((always_inline)) {
    Vec columns[Width];
    COPPICE_UNROLL for (int v = 0; v < Width; ++v) columns[v] = load(right[v] + k * right_stride);
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
      const Vec factor = splat(left[row * LeftStride + k]);
      COPPICE_UNROLL for (int v = 0; v < Width; ++v) accumulate(sums[row][v], factor, columns[v]);
    }
  };
  if (Height == kAttentionRows && depth == kLanes) {  // Lower tiles wait for memory.
    COPPICE_UNROLL for (int k = 0; k < kLanes; ++k) add_term(k);
  } else {
    _Pragma("GCC unroll 1") for (int k = 0; k < depth; ++k) add_term(k);
  }
}

// Positions [begin, end) of a segment.
struct Visible {
  int begin;
  int end;
};

// A "query" is one query head of one row: the heads of a row that share this KV head are neighbours.
class HeadTask {
 public:
  HeadTask(const KvLayer& cache, const AttentionParams& params, int kv_head, int heads_per_kv,
           const AttentionRow* rows, int row_count)
      : cache_(cache),
        params_(params),
        kv_head_(kv_head),
        heads_per_kv_(heads_per_kv),
        head_dim_(cache.layout.head_dim),
        stride_(cache.layout.value_dim()),
        rows_(rows),
        query_count_(row_count * heads_per_kv) {
    const size_t count = query_count_;
    queries_ = thread_scratch(count * (2 * stride_ + kSegmentTokens + kLanes + 1)).data;
    outputs_ = queries_ + count * stride_;
    weights_ = outputs_ + count * stride_;
    sums_ = weights_ + count * kSegmentTokens;
    maxima_ = sums_ + count * kLanes;
  }

  void start(const Rows& queries) {
    const Vec scale = splat(params_.scale);
    for (int query = 0; query < query_count_; ++query) {
      const float* source = head_in(queries, query);
      for (int dim = 0; dim < head_dim_; dim += kLanes) {
        store(query_at(query, dim), load_some(source + dim, head_dim_ - dim) * scale);
        store(outputs_ + query * stride_ + dim, zeros());
      }
      store(sums_ + query * kLanes, zeros());
      maxima_[query] = -kInfinity;
    }
  }

  void fold(const AttentionRun& run, const AttentionRun* next) {
    const int first = run.first_row * heads_per_kv_;
    const int end = first + run.row_count * heads_per_kv_;
    for (int block = 0; block < run.block_count; ++block)
      keys_[block] = cache_.keys(run.blocks[block], kv_head_);
    look_ahead(run, next);

    for (int query = first; query < end; query += kAttentionRows) {
      for (int block = 0; block < run.block_count; block += kAttentionVecs) {
        with_tile(end - query, run.block_count - block,
                  [&]<int Height, int Width>() { score_tile<Height, Width>(query, block); });
      }
    }
    for (int row = run.first_row; row < run.first_row + run.row_count; ++row) {
      for (int head = 0; head < heads_per_kv_; ++head) weigh(row * heads_per_kv_ + head, visible(run, row));
    }
    for (int query = first; query < end; query += kAttentionRows) {
      add_values(run, query, lesser(kAttentionRows, end - query));
    }
  }

  void finish(const Rows& out) const {
    for (int query = 0; query < query_count_; ++query) {
      const Vec scale = splat(1 / sum_lanes(load(sums_ + query * kLanes)));
      float* target = head_in(out, query);
      for (int dim = 0; dim < head_dim_; dim += kLanes) {
        store_some(target + dim, head_dim_ - dim, load(outputs_ + query * stride_ + dim) * scale);
      }
    }
  }

 private:
  template <class Body>
  COPPICE_INLINE static void with_tile(int queries_left, int vecs_left, const Body& body) {
    with_count<kAttentionRows>(queries_left, [&]<int Height>() {
      with_count<kAttentionVecs>(vecs_left, [&]<int Width>() { body.template operator()<Height, Width>(); });
    });
  }

  float* query_at(int query, int dim) const {
    return queries_ + static_cast<size_t>(dim) * query_count_ + query * kLanes;
  }

  float* head_in(const Rows& activations, int query) const {
    const int head = kv_head_ * heads_per_kv_ + query % heads_per_kv_;
    return activations.row(rows_[query / heads_per_kv_].row) + head * head_dim_;
  }

  // Never empty, since the plan leaves a row out of the segments that it does not see.
  Visible visible(const AttentionRun& run, int row) const {
    const int position = rows_[row].position;
    return {greater(0, window_start(position, params_.window) - run.first_position),
            lesser(kSegmentTokens, position + 1 - run.first_position)};
  }

  void look_ahead(const AttentionRun& run, const AttentionRun* next) {
    lookahead_.block_count = next ? next->block_count : 0;
    for (int block = 0; block < lookahead_.block_count; ++block) {
      lookahead_.blocks[block] = cache_.keys(next->blocks[block], kv_head_);
    }
    // Both products call advance() once for each 16 steps of a tile.
    const int vecs = ceil_div(head_dim_, kLanes);
    const int calls_per_tile =
        ceil_div(run.block_count, kAttentionVecs) * vecs + ceil_div(vecs, kAttentionVecs) * run.block_count;
    const size_t calls =
        static_cast<size_t>(calls_per_tile) * ceil_div(run.row_count * heads_per_kv_, kAttentionRows);
    lookahead_.done_floats = 0;
    lookahead_.total_floats = cache_.layout.head_floats();
    lookahead_.floats_per_call = round_up<size_t>(ceil_div(lookahead_.total_floats, calls), kLanes);
  }

  // weights = queries * keys. Lanes that a query does not see hold anything until weigh() masks them.
  template <int Height, int Width>
  __attribute__((noinline)) void score_tile(int query, int block) {
    Vec scores[Height][Width];
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
      COPPICE_UNROLL for (int v = 0; v < Width; ++v) scores[row][v] = zeros();
    }
    for (int dim = 0; dim < head_dim_; dim += kLanes) {
      lookahead_.advance();
      const float* keys[Width];
      COPPICE_UNROLL for (int v = 0; v < Width; ++v) keys[v] = keys_[block + v] + dim * kBlockTokens;
      multiply_add<kLanes>(scores, query_at(query, dim), keys, kBlockTokens, lesser(kLanes, head_dim_ - dim));
    }
    float* target = weights_ + query * kSegmentTokens + block * kLanes;
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
      COPPICE_UNROLL for (int v = 0; v < Width; ++v)
          store(target + row * kSegmentTokens + v * kLanes, scores[row][v]);
    }
  }

  // Turns a query's scores into exp(score - maximum), rescaling what it has gathered if the maximum grows.
  void weigh(int query, Visible seen) {
    float* weights = weights_ + query * kSegmentTokens;
    Vec scores[kSegmentBlocks];
    Vec highest = splat(-kInfinity);
    COPPICE_UNROLL for (int v = 0; v < kSegmentBlocks; ++v) {
      scores[v] = load(weights + v * kLanes);
      if (seen.end < kSegmentTokens) scores[v] = keep_first(scores[v], seen.end - v * kLanes, -kInfinity);
      if (seen.begin > 0) scores[v] = drop_first(scores[v], seen.begin - v * kLanes, -kInfinity);
      highest = max(highest, scores[v]);
    }
    Vec sum = load(sums_ + query * kLanes);
    Vec maximum = splat(maxima_[query]);
    if (greater_bits(highest, maximum) != 0) {
      const Vec raised = splat(max_lane(highest));
      const Vec shrink = exp_nonpositive(maximum - raised);
      float* output = outputs_ + query * stride_;
      for (int dim = 0; dim < head_dim_; dim += kLanes) store(output + dim, load(output + dim) * shrink);
      sum = sum * shrink;
      maximum = raised;
      maxima_[query] = first_lane(raised);
    }
    COPPICE_UNROLL for (int v = 0; v < kSegmentBlocks; ++v) {
      const Vec weight = exp_nonpositive(scores[v] - maximum);
      store(weights + v * kLanes, weight);
      sum = sum + weight;
    }
    store(sums_ + query * kLanes, sum);
  }

  // A query never touches a value that it does not see, not even with weight 0: it could be NaN. So a tile
  // takes the positions that all its queries see, and each row takes those before and after them alone.
  void add_values(const AttentionRun& run, int first, int count) {
    const int first_row = first / heads_per_kv_;
    const int last_row = (first + count - 1) / heads_per_kv_;
    Visible common{0, kSegmentTokens};
    for (int row = first_row; row <= last_row; ++row) {
      const Visible own = visible(run, row);
      common = {greater(common.begin, own.begin), lesser(common.end, own.end)};
    }
    const auto add_each_row = [&](int begin, int end) {
      for (int row = first_row; begin < end && row <= last_row; ++row) {
        const Visible own = visible(run, row);
        const int query = greater(first, row * heads_per_kv_);
        add_positions(query, lesser(first + count, (row + 1) * heads_per_kv_) - query,
                      greater(begin, own.begin), lesser(end, own.end));
      }
    };
    add_each_row(0, common.begin);
    add_positions(first, count, common.begin, common.end);
    add_each_row(greater(common.begin, common.end), kSegmentTokens);
  }

  void add_positions(int query, int count, int begin, int end) {
    if (begin >= end) return;
    for (int dim = 0; dim < head_dim_; dim += kAttentionVecs * kLanes) {
      with_tile(count, ceil_div(head_dim_ - dim, kLanes),
                [&]<int Height, int Width>() { value_tile<Height, Width>(query, dim, begin, end); });
    }
  }

  // outputs += weights * values, over the segment's positions [begin, end).
  template <int Height, int Width>
  __attribute__((noinline)) void value_tile(int query, int dim, int begin, int end) {
    const size_t stride = stride_;
    float* output = outputs_ + query * stride + dim;
    Vec sums[Height][Width];
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
      COPPICE_UNROLL for (int v = 0; v < Width; ++v) sums[row][v] = load(output + row * stride + v * kLanes);
    }
    for (int position = begin; position < end;) {
      lookahead_.advance();
      const int offset = position % kBlockTokens;
      const int depth = lesser(kBlockTokens - offset, end - position);
      const float* first =
          keys_[position / kBlockTokens] + cache_.layout.key_floats() + offset * stride + dim;
      const float* values[Width];
      COPPICE_UNROLL for (int v = 0; v < Width; ++v) values[v] = first + v * kLanes;
      multiply_add<kSegmentTokens>(sums, weights_ + query * kSegmentTokens + position, values, stride, depth);
      position += depth;
    }
    COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
      COPPICE_UNROLL for (int v = 0; v < Width; ++v) store(output + row * stride + v * kLanes, sums[row][v]);
    }
  }

  KvLayer cache_;
  AttentionParams params_;
  int kv_head_;
  int heads_per_kv_;
  int head_dim_;
  size_t stride_;  // head_dim_ in whole vectors
  const AttentionRow* rows_;
  int query_count_;

  float* queries_;  // [dim / kLanes][query][kLanes], scaled
  float* outputs_;  // [query][stride_], not yet divided by the sum
  float* weights_;  // [query][kSegmentTokens], of the current run
  float* sums_;     // [query][kLanes]
  float* maxima_;   // [query]

  const float* keys_[kSegmentBlocks] = {};  // of the current run
  Lookahead lookahead_ = {};
};

}  // namespace

void attention(const KvLayer& cache, const AttentionParams& params, const AttentionWork& work,
               const Rows& queries, const Rows& out, int threads) {
  const int kv_heads = cache.layout.kv_head_count;
  const int heads_per_kv = queries.cols / cache.layout.head_dim / kv_heads;
  parallel_for(kv_heads * work.group_count, threads, [&](int index) {
    const AttentionGroup& group = work.groups[index % work.group_count];
    const AttentionRun* runs = work.runs + group.first_run;
    HeadTask task(cache, params, index / work.group_count, heads_per_kv, work.rows + group.first_row,
                  group.row_count);
    task.start(queries);
    for (int run = 0; run < group.run_count; ++run) {
      task.fold(runs[run], run + 1 < group.run_count ? &runs[run + 1] : nullptr);
    }
    task.finish(out);
  });
}

}  // namespace coppice::COPPICE_ISA
