#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace coppice::test {

// Turns take different buffers where one alone would fit the L2 cache.
using Turn = std::function<void(int turn)>;

struct Timing {
  std::string job;  // the kernel and its sizes, as torch_peer.py reads them
  double bytes;     // the least that a turn has to read and write
  std::function<Turn(Backend& backend)> prepare;
  bool tensor_cores = false;
};

// The first is a plain copy. Shared attention comes right after the same work unshared.
std::vector<Timing> timings(bool small);

}  // namespace coppice::test
