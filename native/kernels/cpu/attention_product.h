// The two matrix products of attention over one segment, in register tiles. In floats, each result is one FMA
// chain from the lowest index upwards; in int8, an exact sum. So a tile's shape cannot change a bit.
#pragma once

#include "kernels/attention_runs.h"
#include "kernels/cpu/kv_blocks.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/simd/vec.h"

namespace coppice::COPPICE_ISA {

// Brings the next run's blocks into the cache, a few lines at a time, while this run is computed.
struct Lookahead {
  const char* heads[kSegmentBlocks];
  size_t done;  // these three are offsets into each head
  size_t due;
  size_t end;
  size_t pace;  // bytes of each head, for each panel that a tile reads

  COPPICE_INLINE void advance(size_t panels) {
    due += panels * pace;
    size_t at = done;
    for (const size_t stop = lesser(due, end); at < stop; at += cpu::kCacheLineBytes) {
      COPPICE_UNROLL for (const char* head : heads) __builtin_prefetch(head + at, 0, 2);
    }
    done = at;
  }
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
