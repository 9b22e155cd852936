// A block loads one segment of one KV head into shared memory, once, and every query of the run reads it
// there. That gives each query a partial result for each of its segments, which a second kernel folds from
// left to right. Neither kernel's arithmetic for one query depends on the others.
#include <algorithm>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/exp.h"
#include "kernels/cuda/quad.h"
#include "kernels/cuda/reduce.h"

namespace coppice::cuda {
namespace {

constexpr int kAttentionWarps = 4;
constexpr int kAttentionThreads = kAttentionWarps * kWarpLanes;
constexpr int kWarpQueries = 8;  // that a warp takes at a time
// A warp covers 64 positions, or 64 dimensions, as columns `lane` and `lane + 32`.
constexpr int kWarpCols = 2 * kWarpLanes;
static_assert(kWarpCols == kSegmentTokens);

using LaneValues = float[2][kWarpQueries];  // [column][query]

// Partial results of the segments from `first_segment` on, after one slot for the fold of those before.
struct Partials {
  float* data;  // [slot][row * heads + head][value_dim | maximum, total, padding]
  int query_count;
  int value_dim;
  int first_segment;

  static COPPICE_INLINE int record_floats(int value_dim) { return value_dim + kQuad; }
  __device__ float* folded(int query) const { return of(first_segment - 1, query); }
  __device__ float* of(int segment, int query) const {
    return data + (static_cast<size_t>(segment - first_segment + 1) * query_count + query) *
                      record_floats(value_dim);
  }
};

// A warp's [64, queries] matrix in shared memory, from which every lane reads all of it.
class Staging {
 public:
  __device__ void fill(const LaneValues& values) {
    __syncwarp();
    COPPICE_CUDA_UNROLL for (int j = 0; j < 2; ++j) {
      COPPICE_CUDA_UNROLL for (int q = 0; q < kWarpQueries; q += kQuad) {
        quads_[q / kQuad][lane_index() + j * kWarpLanes] = quad_of([&](int i) { return values[j][q + i]; });
      }
    }
    __syncwarp();
  }

  // sums[j][q] += this[i][q] * matrix[i][cols[j]], for i from `begin` to `end`, where wanted(i, q).
  template <class Wanted>
  __device__ void multiply(const float* matrix, int stride, const int (&cols)[2], int begin, int end,
                           const Wanted& wanted, LaneValues& sums) const {
    COPPICE_CUDA_UNROLL_4 for (int i = begin; i < end; ++i) {
      const float own[2] = {matrix[i * stride + cols[0]], matrix[i * stride + cols[1]]};
      const Quad staged[2] = {quads_[0][i], quads_[1][i]};
      COPPICE_CUDA_UNROLL for (int q = 0; q < kWarpQueries; ++q) {
        if (!wanted(i, q)) continue;
        sums[0][q] = fmaf(staged[q / kQuad].at[q % kQuad], own[0], sums[0][q]);
        sums[1][q] = fmaf(staged[q / kQuad].at[q % kQuad], own[1], sums[1][q]);
      }
    }
  }

 private:
  Quad quads_[kWarpQueries / kQuad][kWarpCols];
};

// In shared memory, after each warp's Staging. Positions past the run's blocks hold anything.
struct Segment {
  float* keys;    // [head_dim][kSegmentTokens]
  float* values;  // [kSegmentTokens][value_dim]
};

size_t attention_shared_bytes(const KvLayout& layout) {
  return kAttentionWarps * sizeof(Staging) + kSegmentBlocks * layout.head_floats() * sizeof(float);
}

__device__ Segment load_segment(const KvLayer& cache, const AttentionRun& run, int kv_head) {
  const KvLayout& layout = cache.layout;
  auto* const keys = reinterpret_cast<float*>(shared_memory<Staging>() + kAttentionWarps);
  float* const values = keys + kSegmentBlocks * layout.key_floats();
  const int value_floats = kBlockTokens * layout.value_dim();
  for (int block = 0; block < run.block_count; ++block) {
    const float* const block_keys = cache.keys(run.blocks[block], kv_head);
    const float* const block_values = cache.values(run.blocks[block], kv_head);
    for (int at = thread_index() * kQuad; at < layout.head_dim * kBlockTokens;
         at += kAttentionThreads * kQuad) {
      const int position = block * kBlockTokens + at % kBlockTokens;
      copy_async(keys + at / kBlockTokens * kSegmentTokens + position, block_keys + at);
    }
    for (int at = thread_index() * kQuad; at < value_floats; at += kAttentionThreads * kQuad) {
      copy_async(values + block * value_floats + at, block_values + at);
    }
  }
  wait_for_copies();
  __syncthreads();
  return {keys, values};
}

// The queries that a warp is working on. If there are too few, the last one repeats.
struct QueryTile {
  int count;
  const float* vectors[kWarpQueries];
  float* partials[kWarpQueries];
  int begins[kWarpQueries];  // a query sees positions [begin, end) of the segment
  int ends[kWarpQueries];

  __device__ bool sees(int position, int query) const {
    return position >= begins[query] && position < ends[query];
  }
};

struct EveryTerm {
  __device__ bool operator()(int /*index*/, int /*query*/) const { return true; }
};

__device__ void score_segment(const QueryTile& tile, const Segment& segment, int head_dim, float scale,
                              Staging& staging, LaneValues& scores) {
  const int positions[2] = {lane_index(), lane_index() + kWarpLanes};
  for (int first = 0; first < head_dim; first += kWarpCols) {
    LaneValues part;
    COPPICE_CUDA_UNROLL for (int j = 0; j < 2; ++j) {
      const int dim = lesser(first + positions[j], head_dim - 1);
      COPPICE_CUDA_UNROLL for (int q = 0; q < kWarpQueries; ++q) part[j][q] = tile.vectors[q][dim] * scale;
    }
    staging.fill(part);
    staging.multiply(segment.keys + first * kSegmentTokens, kSegmentTokens, positions, 0,
                     lesser(kWarpCols, head_dim - first), EveryTerm(), scores);
  }
}

// Turns scores into weights, and records each query's maximum and total.
__device__ void weigh_scores(const QueryTile& tile, int value_dim, LaneValues& scores) {
  COPPICE_CUDA_UNROLL for (int q = 0; q < kWarpQueries; ++q) {
    if (q >= tile.count) continue;
    const float first = tile.sees(lane_index(), q) ? scores[0][q] : -INFINITY;
    const float second = tile.sees(lane_index() + kWarpLanes, q) ? scores[1][q] : -INFINITY;
    const float maximum = warp_max(fmaxf(first, second));
    scores[0][q] = exp_nonpositive(first - maximum);
    scores[1][q] = exp_nonpositive(second - maximum);
    const float total = warp_sum(scores[0][q] + scores[1][q]);
    if (lane_index() == 0) wide_at<Quad>(tile.partials[q] + value_dim) = {{maximum, total, 0, 0}};
  }
}

__device__ void mix_values(const QueryTile& tile, const Segment& segment, int value_dim,
                           const Staging& weights) {
  // Some queries see [any_begin, all_begin), all see [all_begin, all_end), and some see [all_end, any_end).
  int any_begin = kSegmentTokens;
  int all_begin = 0;
  int all_end = kSegmentTokens;
  int any_end = 0;
  COPPICE_CUDA_UNROLL for (int q = 0; q < kWarpQueries; ++q) {
    any_begin = lesser(any_begin, tile.begins[q]);
    all_begin = greater(all_begin, tile.begins[q]);
    all_end = lesser(all_end, tile.ends[q]);
    any_end = greater(any_end, tile.ends[q]);
  }
  all_end = greater(all_end, all_begin);
  for (int first = 0; first < value_dim; first += kWarpCols) {
    const int dims[2] = {first + lane_index(), first + lane_index() + kWarpLanes};
    const int cols[2] = {lesser(dims[0], value_dim - 1), lesser(dims[1], value_dim - 1)};
    LaneValues sums = {};
    // A position that a query does not see is skipped, not weighed by 0: it may hold NaN.
    weights.multiply(
        segment.values, value_dim, cols, any_begin, all_begin,
        [&](int position, int q) { return tile.sees(position, q); }, sums);
    weights.multiply(segment.values, value_dim, cols, all_begin, all_end, EveryTerm(), sums);
    weights.multiply(
        segment.values, value_dim, cols, all_end, any_end,
        [&](int position, int q) { return position < tile.ends[q]; }, sums);
    COPPICE_CUDA_UNROLL for (int j = 0; j < 2; ++j) {
      COPPICE_CUDA_UNROLL for (int q = 0; q < kWarpQueries; ++q) {
        if (q < tile.count && dims[j] < value_dim) tile.partials[q][dims[j]] = sums[j][q];
      }
    }
  }
}

// Block (run, KV head).
__global__ void __launch_bounds__(kAttentionThreads)
    segment_kernel(KvLayer cache, AttentionParams params, const AttentionRow* rows, const AttentionRun* runs,
                   Rows queries, Partials partials) {
  const AttentionRun& run = runs[blockIdx.x];
  const int kv_head = static_cast<int>(blockIdx.y);
  const Segment segment = load_segment(cache, run, kv_head);
  Staging& staging = shared_memory<Staging>()[warp_index()];

  const int head_dim = cache.layout.head_dim;
  const int heads = queries.cols / head_dim;
  const int heads_per_kv = heads / cache.layout.kv_head_count;
  const int query_count = run.row_count * heads_per_kv;
  for (int first = warp_index() * kWarpQueries; first < query_count;
       first += kAttentionWarps * kWarpQueries) {
    QueryTile tile;
    tile.count = lesser(kWarpQueries, query_count - first);
    COPPICE_CUDA_UNROLL for (int q = 0; q < kWarpQueries; ++q) {
      const int query = lesser(first + q, query_count - 1);
      const AttentionRow row = rows[run.first_row + query / heads_per_kv];
      const int head = kv_head * heads_per_kv + query % heads_per_kv;
      tile.vectors[q] = queries.row(row.row) + head * head_dim;
      tile.partials[q] = partials.of(run.first_position / kSegmentTokens, row.row * heads + head);
      tile.begins[q] = greater(window_start(row.position, params.window) - run.first_position, 0);
      tile.ends[q] = lesser(row.position - run.first_position + 1, kSegmentTokens);
    }
    LaneValues scores = {};
    score_segment(tile, segment, head_dim, params.scale, staging, scores);
    weigh_scores(tile, partials.value_dim, scores);
    staging.fill(scores);
    mix_values(tile, segment, partials.value_dim, staging);
  }
}

// A quad of one query's unnormalised output, over some of its segments.
struct Folded {
  Quad output;
  float maximum;
  float total;

  __device__ static Folded read(const float* record, int value_dim, int first) {
    const Quad statistics = wide_at<Quad>(record + value_dim);
    return {wide_at<Quad>(record + first), statistics.at[0], statistics.at[1]};
  }

  __device__ Folded then(const Folded& next) const {
    const float highest = fmaxf(maximum, next.maximum);
    const float own = exp_nonpositive(maximum - highest);
    const float other = exp_nonpositive(next.maximum - highest);
    return {quad_of([&](int i) { return fmaf(next.output.at[i], other, output.at[i] * own); }), highest,
            fmaf(next.total, other, total * own)};
  }
};

// A thread takes a quad of one query. It writes the output if the query's last segment is among these, and
// otherwise leaves the fold in the first slot of `next`.
__global__ void fold_kernel(const AttentionRow* rows, int window, Partials partials, int end_segment,
                            Partials next, int head_dim, Rows out) {
  const int heads = out.cols / head_dim;
  const QuadPlace own = own_quad(head_dim);
  if (own.row >= partials.query_count) return;
  const AttentionRow row = rows[own.row / heads];
  const int head = own.row % heads;
  const int query = row.row * heads + head;
  const int segment_count = row.position / kSegmentTokens + 1;
  const int own_first = window_start(row.position, window) / kSegmentTokens;
  if (segment_count <= partials.first_segment || own_first >= end_segment) return;

  const auto read = [&](int segment) {
    return Folded::read(partials.of(segment, query), partials.value_dim, own.first);
  };
  const int start = greater(partials.first_segment - 1, own_first);
  const int end = lesser(end_segment, segment_count);
  Folded fold = read(start);
  COPPICE_CUDA_UNROLL_4 for (int segment = start + 1; segment < end; ++segment) fold =
      fold.then(read(segment));

  if (end == segment_count) {
    store_quad(out.row(row.row) + head * head_dim, own.first, head_dim,
               quad_of([&](int i) { return fold.output.at[i] / fold.total; }));
    return;
  }
  wide_at<Quad>(next.folded(query) + own.first) = fold.output;
  if (own.first == 0) wide_at<Quad>(next.folded(query) + next.value_dim) = {{fold.maximum, fold.total, 0, 0}};
}

// A segment is loaded once for each group of rows. Larger groups load less; more groups fill the GPU better.
int rows_per_group(std::span<const SequenceSpan> spans, int window, int kv_heads, int multiprocessors) {
  constexpr size_t kBlocksPerMultiprocessor = 2;
  size_t reads = 0;  // of a segment of a head by a row, roughly
  for (const SequenceSpan& span : spans) {
    const int end = span.first_position + span.row_count;
    reads += static_cast<size_t>(span.row_count) * kv_heads *
             ceil_div(end - window_start(end - 1, window), kSegmentTokens);
  }
  const size_t rows = reads / (kBlocksPerMultiprocessor * multiprocessors);
  return static_cast<int>(std::clamp<size_t>(round_up<size_t>(rows, 16), 16, 128));
}

}  // namespace

void Attention::prepare(Arena& arena, std::span<const SequenceSpan> spans, const KvLayout& layout,
                        int window) {
  if (attention_shared_bytes(layout) > arena.stream().max_shared_bytes) {
    throw Error("UNAVAILABLE", "device: heads of " + std::to_string(layout.head_dim) +
                                   " do not fit this GPU's shared memory; use 'cpu'");
  }
  plan_.build(spans);
  const AttentionGroup all = plan_.rows();
  const int group_rows = rows_per_group(spans, window, layout.kv_head_count, arena.queue().multiprocessors());
  std::vector<AttentionRun> runs;
  for (int first = 0; first < all.row_count; first += group_rows) {
    const AttentionGroup group = all.slice(first, std::min(group_rows, all.row_count - first));
    RunFinder finder(group, window, segments_of(group, window));
    for (AttentionRun run{}; finder.next(run);) {
      run.first_row += first;
      runs.push_back(run);
    }
  }
  std::sort(runs.begin(), runs.end(),
            [](const auto& a, const auto& b) { return a.first_position < b.first_position; });
  first_runs_.clear();
  first_segment_ = runs.empty() ? 0 : runs.front().first_position / kSegmentTokens;
  for (int run = 0; run < std::ssize(runs); ++run) {
    // With a window, a segment between those of two sequences may have no runs.
    first_runs_.resize(runs[run].first_position / kSegmentTokens - first_segment_ + 1, run);
  }
  first_runs_.push_back(static_cast<int>(runs.size()));
  rows_ = arena.put(std::span(all.rows, static_cast<size_t>(all.row_count)));
  runs_ = arena.put(runs);
}

void Attention::run(Arena& arena, size_t partial_bytes, const KvLayer& cache, const AttentionParams& params,
                    const Rows& queries, const Rows& out) const {
  if (rows_.empty()) return;
  const KvLayout& layout = cache.layout;
  const int segments = static_cast<int>(first_runs_.size()) - 1;
  const int query_count = queries.rows * (queries.cols / layout.head_dim);
  const size_t slot_floats = static_cast<size_t>(query_count) * Partials::record_floats(layout.value_dim());
  const int round_segments =
      static_cast<int>(std::clamp<size_t>(partial_bytes / (slot_floats * sizeof(float)), 1, segments));

  // Rounds alternate between two areas, since a fold's threads share the statistics that they read.
  const auto area = [&] { return arena.take<float>((round_segments + 1) * slot_floats).data(); };
  const int end_segment = first_segment_ + segments;
  Partials partials{area(), query_count, layout.value_dim(), first_segment_};
  Partials next{round_segments < segments ? area() : nullptr, query_count, layout.value_dim(), 0};
  while (partials.first_segment < end_segment) {
    const int end = next.first_segment = lesser(partials.first_segment + round_segments, end_segment);
    const int first_run = first_runs_[partials.first_segment - first_segment_];
    const dim3 blocks(first_runs_[end - first_segment_] - first_run, layout.kv_head_count);
    launch(arena.stream(), {"attention", blocks, kAttentionThreads, attention_shared_bytes(layout)},
           segment_kernel, cache, params, rows_.data(), runs_.data() + first_run, queries, partials);
    launch(arena.stream(), thread_for_each_quad("attention", query_count, layout.head_dim), fold_kernel,
           rows_.data(), params.window, partials, end, next, layout.head_dim, out);
    std::swap(partials, next);
  }
}

}  // namespace coppice::cuda
