// The way to call CUDA's runtime.
#pragma once

#include <cuda_runtime.h>

#include <cstdlib>
#include <mutex>
#include <shared_mutex>
#include <string>

#include "core/error.h"

namespace coppice::cuda {

// The runtime tears itself down at exit, when an engine's thread may be in the middle of a step. Calls pass
// through this gate, which is shut for good just before that.
inline std::shared_mutex& exit_gate() {
  static auto* const gate = new std::shared_mutex;
  return *gate;
}

// Call once the runtime has started: handlers run in the reverse order of their registration.
inline void shut_gate_at_exit() {
  [[maybe_unused]] static const int once = std::atexit([] { exit_gate().lock(); });
}

template <class Call>
cudaError_t status_of(const Call& call) {
  const std::shared_lock pass(exit_gate());
  const cudaError_t status = call();
  if (status != cudaSuccess)
    cudaGetLastError();  // The same error again; reading it keeps it from a later call.
  return status;
}

template <class Call>
void checked(const char* doing, const Call& call) {
  const cudaError_t status = status_of(call);
  if (status == cudaSuccess) return;
  throw Error(status == cudaErrorMemoryAllocation ? "OUT_OF_MEMORY" : "INTERNAL",
              std::string("CUDA, ") + doing + ": " + cudaGetErrorString(status));
}

}  // namespace coppice::cuda
