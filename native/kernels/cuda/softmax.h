// The one softmax behind every logprob, so that sampling, scoring and training agree to the bit.
//
// A warp holds a stretch of a row in registers, and sums it against the stretch's own maximum. So the row is
// read once, by any number of blocks, and later passes can tell from the sums which stretches to skip.
#pragma once

#include <cfloat>
#include <span>

#include "core/views.h"
#include "kernels/cuda/exp.h"
#include "kernels/cuda/quad.h"
#include "kernels/cuda/queue.h"
#include "kernels/cuda/reduce.h"
#include "kernels/sampling.h"
#include "kernels/softmax.h"

namespace coppice::cuda {

constexpr int kLaneTokens = kStretchTokens / kWarpLanes;
constexpr int kLaneQuads = kLaneTokens / kQuad;

COPPICE_INLINE int stretch_count(int vocabulary) { return ceil_div(vocabulary, kStretchTokens); }

// A lane's part of a stretch. Tokens past the vocabulary hold -Inf.
struct Stretch {
  Quad quads[kLaneQuads];

  __device__ static int token(int stretch, int i) {
    return stretch * kStretchTokens + (i / kQuad * kWarpLanes + lane_index()) * kQuad + i % kQuad;
  }
  __device__ float& operator[](int i) { return quads[i / kQuad].at[i % kQuad]; }
  __device__ float operator[](int i) const { return quads[i / kQuad].at[i % kQuad]; }
};

struct LogitRow {
  const void* data;
  DType dtype;
  int count;

  __device__ static LogitRow of(const Matrix& logits, int row) {
    return {logits.row(row), logits.dtype, logits.cols};
  }
  __device__ int stretches() const { return stretch_count(count); }
  __device__ float operator[](int token) const { return element_at(data, dtype, token); }

  __device__ Stretch load(int stretch) const {
    return with_dtype(dtype, [&]<DType Type>() {
      Stretch part;
      // One branch for all four loads, so that they are in flight together.
      if (count - stretch * kStretchTokens >= kStretchTokens && is_quad_aligned<Type>(data)) {
        COPPICE_CUDA_UNROLL for (int q = 0; q < kLaneQuads; ++q) {
          part.quads[q] = load_aligned_quad<Type>(data, Stretch::token(stretch, q * kQuad));
        }
      } else {
        COPPICE_CUDA_UNROLL for (int q = 0; q < kLaneQuads; ++q) {
          part.quads[q] = gather_quad<Type>(data, Stretch::token(stretch, q * kQuad), count, -INFINITY);
        }
      }
      return part;
    });
  }
};

// With weights and their logs taken against the stretch's own maximum.
struct StretchSum {
  float maximum;  // at least -FLT_MAX
  float total;
  float weighted_logs;
};

__device__ inline float weight_of(const Softmax& softmax, float logit) {
  return exp_nonpositive(softmax.log_weight(logit));
}

// By a whole warp.
__device__ inline StretchSum sum_stretch(const Stretch& logits, float scale) {
  float maximum = -FLT_MAX;
  COPPICE_CUDA_UNROLL for (int i = 0; i < kLaneTokens; ++i) maximum = fmaxf(maximum, logits[i]);
  maximum = warp_max(maximum);
  float total = 0;
  float weighted_logs = 0;
  COPPICE_CUDA_UNROLL for (int i = 0; i < kLaneTokens; ++i) {
    const float log_weight = clamp_exponent((logits[i] - maximum) * scale);
    const float weight = exp_clamped(log_weight);
    total += weight;
    weighted_logs = fmaf(weight, log_weight, weighted_logs);
  }
  return {maximum, warp_sum(total), warp_sum(weighted_logs)};
}

// By a whole warp, whatever the size of its block.
__device__ inline Softmax fold_stretches(const StretchSum* sums, int count, float scale) {
  float maximum = -FLT_MAX;
  for (int i = lane_index(); i < count; i += kWarpLanes) maximum = fmaxf(maximum, sums[i].maximum);
  maximum = warp_max(maximum);
  double total = 0;
  double weighted_logs = 0;
  for (int i = lane_index(); i < count; i += kWarpLanes) {
    const StretchSum sum = sums[i];
    const float shift = clamp_exponent((sum.maximum - maximum) * scale);
    const double factor = exp_clamped(shift);
    total += factor * sum.total;
    weighted_logs += factor * (sum.weighted_logs + double{shift} * sum.total);
  }
  total = warp_sum(total);
  const double log_total = log(total);
  return {maximum, scale, total, log_total, static_cast<float>(log_total - warp_sum(weighted_logs) / total)};
}

struct RowQuery {
  int row;
  SamplingParams params;

  bool operator==(const RowQuery&) const = default;
};

// A row after its one pass through memory.
struct SummedRow {
  LogitRow logits;
  const StretchSum* sums;
  Softmax softmax;
};

// On the device.
struct SummedRows {
  Matrix logits;
  std::span<const RowQuery> queries;
  StretchSum* sums;  // [query][stretch]

  // By a whole warp.
  __device__ SummedRow fold(size_t query) const {
    const int stretches = stretch_count(logits.cols);
    const StretchSum* const own = sums + query * stretches;
    return {LogitRow::of(logits, queries[query].row), own,
            fold_stretches(own, stretches, scale_for(queries[query].params.temperature))};
  }
};

SummedRows sum_rows(Arena& arena, const Matrix& logits, std::span<const RowQuery> queries);
// The same for queries that are on the device already.
SummedRows sum_device_rows(Arena& arena, const Matrix& logits, std::span<const RowQuery> queries);

}  // namespace coppice::cuda
