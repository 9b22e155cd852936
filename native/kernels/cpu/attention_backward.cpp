// The gradient of causal attention over the paged cache. With scores S = Q K^T and weights P = softmax(S):
//   dS = P (dO V^T - dO . O)    dQ = dS K    dK = dS^T Q    dV = P^T dO
// Queries lie in the vector lanes, so the softmax needs no sum across lanes and the cache no transposing.
// A first pass, by tile, leaves P and dS in the workspace. A second, by position, adds up dK and dV: no two
// tasks write one row, and each row's sum has one order whatever the threads.
//
// K and V are the stored ones, and the gradient passes straight through their rounding.
#include "core/scratch.h"
#include "core/thread_pool.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/kv_rounding.h"
#include "kernels/cpu/simd/exp.h"
#include "kernels/cpu/simd/specialize.h"
#include "kernels/cpu/simd/transpose.h"

namespace coppice::COPPICE_ISA {
namespace {

using cpu::QueryTile;
using cpu::TileWave;

static_assert(cpu::kTileQueries == kLanes && kBlockTokens == kLanes);

// out[row][col] = sum over k < depth of left[row][k] * right[k * right_step + col], where left[row][k] is at
// row * row_step + k % 16 * k_step + k / 16 * 256: in panels, like the cache.
struct SmallProduct {
  const float* left;
  size_t row_step;
  size_t k_step;
  const float* right;  // padded to whole vectors
  size_t right_step;
  int depth;
  int cols;
  Write write;

  template <int Height>
  __attribute__((noinline)) void multiply_rows(const float* first, float* const* out) const {
    for (int col = 0; col < cols; col += kLanes) {
      Vec sums[Height];
      COPPICE_UNROLL for (int row = 0; row < Height; ++row) sums[row] = zeros();
      for (int done = 0; done < depth; done += kLanes) {
        const float* const panel = first + done * kLanes;
        const int count = lesser(kLanes, depth - done);
        _Pragma("GCC unroll 1") for (int k = 0; k < count; ++k) {
          const Vec factor = load(right + (done + k) * right_step + col);
          COPPICE_UNROLL for (int row = 0; row < Height; ++row)
              accumulate(sums[row], splat(panel[row * row_step + k * k_step]), factor);
        }
      }
      COPPICE_UNROLL for (int row = 0; row < Height; ++row) {
        float* target = out[row] + col;
        store_some(target, cols - col,
                   write == Write::kAdd ? load_some(target, cols - col) + sums[row] : sums[row]);
      }
    }
  }

  template <class RowAt>
  COPPICE_INLINE void into(int rows, const RowAt& row_at) const {
    for (int first = 0; first < rows; first += kLinearRows) {
      float* out[kLinearRows];
      const int height = lesser(kLinearRows, rows - first);
      for (int row = 0; row < height; ++row) out[row] = row_at(first + row);
      with_count<kLinearRows>(height,
                              [&]<int Height>() { multiply_rows<Height>(left + first * row_step, out); });
    }
  }

  COPPICE_INLINE void into_vectors(int rows, float* out) const {
    into(rows, [out](int row) { return out + row * kLanes; });
  }
};

// Transposes the 16 x 16 square at `source`.
__attribute__((noinline)) void transpose_square(const float* source, size_t source_step, float* target,
                                                size_t target_step) {
  Vec square[kLanes];
  COPPICE_UNROLL for (int i = 0; i < kLanes; ++i) square[i] = load(source + i * source_step);
  transpose(square);
  COPPICE_UNROLL for (int i = 0; i < kLanes; ++i) store(target + i * target_step, square[i]);
}

// One tile at one KV head. Lanes past its last query hold zeros, and so add nothing.
class TileTask {
 public:
  TileTask(const cpu::KvBlocks& cache, const AttentionParams& params, const AttentionGradients& gradients,
           const TileWave& wave, int tile, int kv_head)
      : cache_(cache),
        params_(params),
        gradients_(gradients),
        tile_(wave.tiles[tile]),
        kv_head_(kv_head),
        head_dim_(cache.head_dim),
        stride_(cache.padded_dim),
        heads_per_kv_(gradients.queries.cols / head_dim_ / cache.kv_head_count),
        queries_(wave.workspace + kv_head * wave.head_floats + tile_.offset),
        output_gradient_(queries_ + kLanes * stride_),
        weights_(output_gradient_ + kLanes * stride_),
        score_gradient_(weights_ + offset(tile_.end)) {}

  void find_query_gradient() const {
    float* const transposed_queries = thread_scratch(4 * kLanes * stride_);  // [dim][query]
    float* const transposed_gradient = transposed_queries + kLanes * stride_;
    float* const square = transposed_gradient + kLanes * stride_;
    float* const room = square + kLanes * stride_;
    const auto keys = [&](int first) { return float_keys(cache_, head_at(first), room); };
    const auto values = [&](int first) { return float_values(cache_, head_at(first), room); };
    const bool is_rotated = cache_.dtype == KvDType::kInt8;
    const int key_dims = is_rotated ? cache_.padded_dim : head_dim_;
    const Vec baseline = gather();
    for (int dim = 0; dim < head_dim_; dim += kLanes) {
      transpose_square(queries_ + dim, stride_, transposed_queries + dim * kLanes, kLanes);
      transpose_square(output_gradient_ + dim, stride_, transposed_gradient + dim * kLanes, kLanes);
    }
    if (is_rotated) rotate_heads(cache_, transposed_queries);
    for (int first = tile_.begin; first < tile_.end; first += kBlockTokens) {
      SmallProduct{keys(first), 1, kBlockTokens, transposed_queries, kLanes, key_dims, kLanes, Write::kStore}
          .into_vectors(visible(first), weights_ + offset(first));
      SmallProduct{values(first), kLanes, 1, transposed_gradient, kLanes, head_dim_, kLanes, Write::kStore}
          .into_vectors(visible(first), score_gradient_ + offset(first));
    }
    through_softmax(baseline);

    for (int first = tile_.begin; first < tile_.end; first += kBlockTokens) {
      const Write write = first == tile_.begin ? Write::kStore : Write::kAdd;
      SmallProduct{keys(first), kBlockTokens,   1,      score_gradient_ + offset(first),
                   kLanes,      visible(first), kLanes, write}
          .into_vectors(key_dims, transposed_queries);
    }
    if (is_rotated) rotate_heads(cache_, transposed_queries);
    for (int dim = 0; dim < head_dim_; dim += kLanes) {
      transpose_square(transposed_queries + dim * kLanes, kLanes, square, kLanes);
      for (int query = 0; query < tile_.query_count; ++query) {
        store_some(head_in(gradients_.query_gradient, query) + dim, head_dim_ - dim,
                   load(square + query * kLanes) * scale());
      }
    }
  }

  // For the block of positions from `first` on.
  void add_kv_gradient(int first) const {
    const auto add = [&](const float* left, const float* right, int first_col) {
      const Rows out = gradients_.kv_gradient.columns(first_col + kv_head_ * head_dim_, head_dim_);
      const int* rows = tile_.span->kv_rows + first;
      SmallProduct{left + offset(first), kLanes, 1, right, stride_, tile_.query_count, head_dim_, Write::kAdd}
          .into(visible(first), [&](int position) { return out.row(rows[position]); });
    };
    add(score_gradient_, queries_, 0);
    add(weights_, output_gradient_, gradients_.kv_gradient.cols / 2);
  }

 private:
  int row_of(int query) const { return (tile_.first_query + query) / heads_per_kv_; }
  int visible(int first) const { return lesser(kBlockTokens, tile_.end - first); }
  // Of a position's vector, in weights_ and score_gradient_.
  size_t offset(int position) const { return static_cast<size_t>(position - tile_.begin) * kLanes; }
  char* head_at(int first) const { return cache_.head(tile_.span->blocks[first / kBlockTokens], kv_head_); }
  COPPICE_INLINE Vec scale() const { return splat(params_.scale); }

  float* head_in(const Rows& activations, int query) const {
    const int head = kv_head_ * heads_per_kv_ + (tile_.first_query + query) % heads_per_kv_;
    return activations.row(tile_.span->first_row + row_of(query)) + head * head_dim_;
  }

  // Copies the scaled queries and dO into the workspace. Returns each query's dO . O.
  COPPICE_INLINE Vec gather() const {
    float baselines[kLanes];
    for (int query = 0; query < kLanes; ++query) {
      const bool is_real = query < tile_.query_count;
      const auto read = [&](const Rows& activations, int dim) {
        return is_real ? load_some(head_in(activations, query) + dim, head_dim_ - dim) : zeros();
      };
      Vec products = zeros();
      for (int dim = 0; dim < head_dim_; dim += kLanes) {
        const Vec gradient = read(gradients_.output_gradient, dim);
        store(queries_ + query * stride_ + dim, read(gradients_.queries, dim) * scale());
        store(output_gradient_ + query * stride_ + dim, gradient);
        products = fma(gradient, read(gradients_.outputs, dim), products);
      }
      baselines[query] = sum_lanes(products);
    }
    return load(baselines);
  }

  // Sets the scores that a query does not see to -Inf. Lanes past the last query see what it does.
  COPPICE_INLINE void mask() const {
    // Counted from the span's start, so that they are exact as floats.
    const int origin = tile_.span->first_position;
    const int last_query = tile_.query_count - 1;
    float own[kLanes];
    for (int query = 0; query < kLanes; ++query)
      own[query] = static_cast<float>(row_of(lesser(query, last_query)));

    for (int position = origin + row_of(0) + 1; position < tile_.end; ++position) {
      float* scores = weights_ + offset(position);
      const Vec row = splat(static_cast<float>(position - origin));
      store(scores, if_greater(row, load(own), splat(-kInfinity), load(scores)));
    }
    const int last_start = window_start(origin + row_of(last_query), params_.window);
    for (int position = tile_.begin; position < last_start; ++position) {
      float* scores = weights_ + offset(position);
      const Vec last_to_see = splat(static_cast<float>(position + params_.window - 1 - origin));
      store(scores, if_greater(load(own), last_to_see, splat(-kInfinity), load(scores)));
    }
  }

  // Turns S into P, and dO V^T into dS.
  COPPICE_INLINE void through_softmax(Vec baseline) const {
    mask();
    const size_t end = offset(tile_.end);
    Vec maximum = splat(-kInfinity);
    for (size_t at = 0; at < end; at += kLanes) maximum = max(maximum, load(weights_ + at));
    Vec total = zeros();
    for (size_t at = 0; at < end; at += kLanes) {
      const Vec weight = exp_nonpositive(load(weights_ + at) - maximum);
      store(weights_ + at, weight);
      total = total + weight;
    }
    const Vec share = splat(1) / total;
    const Vec negligible = splat(0x1p-40F);  // Smaller weights would make subnormal products, which are slow.
    for (size_t at = 0; at < end; at += kLanes) {
      const Vec weight = if_greater(negligible, load(weights_ + at), zeros(), load(weights_ + at)) * share;
      store(weights_ + at, weight);
      store(score_gradient_ + at, weight * (load(score_gradient_ + at) - baseline));
    }
  }

  const cpu::KvBlocks& cache_;
  const AttentionParams& params_;
  const AttentionGradients& gradients_;
  const QueryTile& tile_;
  int kv_head_;
  int head_dim_;
  size_t stride_;  // head_dim_ in whole vectors
  int heads_per_kv_;
  float* queries_;          // [query][stride_], scaled
  float* output_gradient_;  // [query][stride_]
  float* weights_;          // [position][query], from the tile's first block on
  float* score_gradient_;   // [position][query]
};

}  // namespace

void attention_backward(const cpu::KvBlocks& cache, const AttentionParams& params,
                        const AttentionGradients& gradients, const TileWave& wave, int threads) {
  const int kv_heads = cache.kv_head_count;
  parallel_for(kv_heads * wave.tile_count, threads, [&](int task) {
    TileTask(cache, params, gradients, wave, task % wave.tile_count, task / wave.tile_count)
        .find_query_gradient();
  });
  const int blocks = ceil_div(wave.end - wave.begin, kBlockTokens);
  parallel_for(kv_heads * blocks, threads, [&](int task) {
    const int first = wave.begin + task % blocks * kBlockTokens;
    for (int tile = 0; tile < wave.tile_count; ++tile) {
      if (first >= wave.tiles[tile].begin && first < wave.tiles[tile].end)
        TileTask(cache, params, gradients, wave, tile, task / blocks).add_kv_gradient(first);
    }
  });
}

}  // namespace coppice::COPPICE_ISA
