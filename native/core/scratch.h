#pragma once

#include <cstddef>

namespace coppice {

// Working memory that belongs to the calling thread, aligned to a cache line and valid until its next call.
// It only grows, so a warm kernel allocates nothing.
float* thread_scratch(size_t floats);

}  // namespace coppice
