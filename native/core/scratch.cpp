#include "core/scratch.h"

#include "core/memory.h"

namespace coppice {

float* thread_scratch(size_t floats) {
  thread_local struct {
    Buffer buffer;
    size_t floats = 0;
  } held;
  if (held.floats < floats) {
    held.buffer = allocate_host(floats * sizeof(float));
    held.floats = floats;
  }
  return static_cast<float*>(held.buffer.get());
}

}  // namespace coppice
