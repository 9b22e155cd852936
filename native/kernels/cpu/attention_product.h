// The two matrix products of attention over one segment, in register tiles. In floats, each result is one FMA
// chain from the lowest index upwards; in int8, an exact sum. So a tile's shape cannot change a bit.
#pragma once

#include "kernels/attention_runs.h"
#include "kernels/cpu/kv_blocks.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA {

// Brings the next run's blocks into the cache while this run is computed, a line of each at a step. Memory is
// fastest when the steps come evenly: a burst stalls the core, and then leaves memory idle.
class Lookahead {
 public:
  // A tile takes a step for each this many bytes that it reads.
  static constexpr size_t kStepBytes = kSegmentBlocks * cpu::kCacheLineBytes;

  // Spreads bytes [begin, end) of each head over that many steps.
  COPPICE_INLINE void start(char* const (&heads)[kSegmentBlocks], size_t begin, size_t end, size_t steps) {
    COPPICE_UNROLL for (int block = 0; block < kSegmentBlocks; ++block) heads_[block] = heads[block];
    at_ = begin * kParts;
    end_ = end * kParts;
    pace_ = lesser((end_ - at_) / steps, kLineParts);
  }

  COPPICE_INLINE void step() {
    COPPICE_UNROLL for (const char* head : heads_) __builtin_prefetch(head + at_ / kParts, 0, 2);
    at_ += pace_;
  }

  // Fetches what the steps have left.
  COPPICE_INLINE void finish() {
    at_ -= at_ % kLineParts;
    for (pace_ = kLineParts; at_ < end_;) step();
  }

 private:
  static constexpr size_t kParts = 256;  // of a byte, in which the offsets count
  static constexpr size_t kLineParts = cpu::kCacheLineBytes * kParts;

  const char* heads_[kSegmentBlocks];
  size_t at_;
  size_t end_;
  size_t pace_;
};

// out[query][column] = sum over k in [begin, end) of left[query][k] * right[k][column], where `right` is
//   the keys:    k is a dimension and a column is a position;
//   the values:  k is a position and a column is a dimension, and the sum continues from `out`.
// In int8, a vector of `left` begins with its 16 factors as 16-bit integers, and k goes in whole pairs.
struct SegmentProduct {
  KvDType dtype;
  bool of_values;
  char* const* heads;  // of the segment's blocks
  size_t offset;       // of the first panel in each
  int vecs;            // of columns
  const float* left;   // [k / 16][query][16]
  float* out;          // [column / 16][query][16]
  size_t step;         // in floats, along the first axis of both
  const float* units;  // in int8, what a unit of each query's factors is worth
};

void multiply_segment(const SegmentProduct& product, int first_query, int query_count, int begin, int end,
                      Lookahead& lookahead);

}  // namespace coppice::COPPICE_ISA
