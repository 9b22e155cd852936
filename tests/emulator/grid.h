// Runs a kernel's threads as fibers, one block at a time, in an order shuffled by COPPICE_EMULATOR_SEED.
// A thread runs until it has to wait, and a warp runs as far ahead of the others as it can, so a missing
// barrier shows as a wrong result.
#pragma once

#include <cstddef>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>

namespace emulator {

struct Fault : std::runtime_error {
  using runtime_error::runtime_error;
};

struct Extent {
  unsigned x, y, z;
  constexpr Extent(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

// Throws a Fault if a thread had one, or threads diverged at a barrier.
void run_grid(Extent blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& body);

// The rest is for the threads.

extern Extent thread_index;
extern Extent block_index;
extern Extent block_size;
inline int lane() { return static_cast<int>(thread_index.x % 32); }

// As a default argument, the place of the call.
struct Site {
  const char* file;
  int line;
  constexpr Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
};

void fail(const char* message);  // Ends the launch, and does not return.
void* shared_base();

// These do nothing at the site that COPPICE_OMIT_BARRIER names, as in "reduce.h:57".
void sync_block(Site site);
void sync_warp(Site site);

// The target holds poison until the thread calls finish_copies().
void start_copy(void* target, const void* source, size_t bytes);
void finish_copies();

using Offer = std::byte[32];
// Waits for the warp, and returns each lane's offer, which stays valid until this lane's next call.
const Offer* exchange_bytes(unsigned mask, const void* offer, size_t bytes, Site site);

template <class T>
struct Offers {
  const Offer* lanes;

  T operator[](int lane) const {
    T value;
    std::memcpy(&value, lanes[lane], sizeof value);
    return value;
  }
};

template <class T>
Offers<T> exchange(unsigned mask, const T& value, Site site) {
  static_assert(sizeof(T) <= sizeof(Offer));
  return {exchange_bytes(mask, &value, sizeof value, site)};
}

}  // namespace emulator
