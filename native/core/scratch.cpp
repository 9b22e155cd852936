#include "core/scratch.h"

#include <atomic>

#include "core/memory.h"

namespace coppice {

Scratch thread_scratch(size_t floats, uint64_t tag) {
  thread_local struct {
    Buffer buffer;
    size_t floats = 0;
    uint64_t tag = 0;
  } held;
  if (held.floats < floats) {
    held.buffer = allocate_host(floats * sizeof(float));
    held.floats = floats;
    held.tag = 0;
  }
  const bool kept = tag != 0 && tag == held.tag;
  held.tag = tag;
  return {static_cast<float*>(held.buffer.get()), kept};
}

uint64_t fresh_scratch_tags(int count) {
  static std::atomic<uint64_t> next{1};
  return next.fetch_add(count, std::memory_order_relaxed);
}

}  // namespace coppice
