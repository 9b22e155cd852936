// Two ways for a tile to bring memory into L2 while it computes. It calls before_chunk() for each chunk of
// columns, and before_lines() for the cache lines of weights that it is about to read.
#pragma once

#include <cstddef>

#include "core/inline.h"

namespace coppice::cpu {

constexpr size_t kCacheLineBytes = 64;

// Takes a line away from the cores that have read it. Compilers emit this for x86 only under a flag, although
// the processors that lack it ignore it.
COPPICE_INLINE void prefetch_to_write(const void* line) {
#ifdef __x86_64__
  __asm__ volatile("prefetchw (%0)" : : "r"(line));
#else
  __builtin_prefetch(line, 1);
#endif
}

// The strip of weights after the one in use. Each of the tiles that share a strip fetches its part of the
// next, at the pace at which it reads its own: a burst would fill the queue that its own loads go through.
class StripPrefetcher {
 public:
  COPPICE_INLINE StripPrefetcher(const char* strip, int tiles)
      : next_(strip), step_(ceil_div<unsigned>(kCacheLineBytes, tiles)) {}

  // For the next tile.
  COPPICE_INLINE void skip(size_t bytes) { next_ += bytes; }

  COPPICE_INLINE void before_chunk() {}

  COPPICE_INLINE void before_lines(int count) {
    for (int line = 0; line < count; ++line) {
      __builtin_prefetch(next_, 0, 2);
      next_ += step_;
      __asm__ volatile("" : "+r"(next_));  // Or each multiple of the step would get a register.
    }
  }

 private:
  const char* next_;
  size_t step_;
};

// Rectangles of other matrices, a few lines for each chunk of a tile.
class RegionPrefetcher {
 public:
  COPPICE_INLINE RegionPrefetcher() = default;

  // Up to three regions of `rows` stretches of `row_bytes`, `stride` bytes apart.
  COPPICE_INLINE void add(const void* data, size_t row_bytes, int rows = 1, size_t stride = 0) {
    if (rows <= 0) return;
    regions_[count_++] = {static_cast<const char*>(data), row_bytes, stride, rows};
    lines_ += ceil_div(row_bytes, kCacheLineBytes) * rows;
  }

  // Call once, after add().
  COPPICE_INLINE void spread_over(size_t chunks) {
    lines_ = ceil_div(lines_, chunks);
    start_stretch();
  }

  COPPICE_INLINE void before_lines(int /*count*/) {}

  COPPICE_INLINE void before_chunk() {
    for (size_t line = 0; line < lines_; ++line) {
      __builtin_prefetch(next_, 0, 2);
      next_ += kCacheLineBytes;
      if (next_ >= stretch_end_) [[unlikely]]
        start_stretch();
    }
  }

 private:
  struct Region {
    const char* row;
    size_t row_bytes;
    size_t stride;
    int rows;
  };

  COPPICE_INLINE void start_stretch() {
    if (count_ == 0) {
      lines_ = 0;
      return;
    }
    Region& region = regions_[count_ - 1];
    next_ = region.row;
    stretch_end_ = region.row + region.row_bytes;
    region.row += region.stride;
    if (--region.rows == 0) --count_;
  }

  Region regions_[3] = {};
  int count_ = 0;
  size_t lines_ = 0;
  const char* next_ = nullptr;
  const char* stretch_end_ = nullptr;
};

}  // namespace coppice::cpu
