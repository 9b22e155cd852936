#pragma once

#include <cuda_runtime.h>

#include <string>

#include "core/error.h"

namespace coppice::cuda {

inline void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  const std::string message = std::string("CUDA, ") + doing + ": " + cudaGetErrorString(status);
  cudaGetLastError();  // The same error again; reading it keeps it from a later call.
  throw Error(status == cudaErrorMemoryAllocation ? "OUT_OF_MEMORY" : "INTERNAL", message);
}

}  // namespace coppice::cuda
