#pragma once

#include <cstddef>
#include <cstdint>

namespace coppice {

// Working memory that belongs to the calling thread. It only grows, so a warm kernel allocates nothing.
struct Scratch {
  float* data;  // aligned to a cache line
  bool kept;    // still holds what this thread left there under the same tag
};

// Valid until the thread's next call. Tag 0 keeps nothing.
Scratch thread_scratch(size_t floats, uint64_t tag = 0);

// The first of `count` tags that nobody has used.
uint64_t fresh_scratch_tags(int count);

}  // namespace coppice
