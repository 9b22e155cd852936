// All that the rest of the program sees of CUDA. A build without it links absent.cpp instead.
#pragma once

#include <memory>
#include <string>

#include "kernels/backend.h"

namespace coppice::cuda {

// The first visible GPU.
struct Gpu {
  bool usable;
  std::string description;  // its name, or why there is none to use
};

Gpu find_gpu();

struct Options {
  bool tensor_cores = false;  // for products with bf16 weights
  // For attention's partial results. What does not fit is done in rounds, with the same bits.
  size_t attention_bytes = size_t{96} << 20;
};

// Throws unless find_gpu() is usable.
std::unique_ptr<Backend> make_backend(const Options& options = {});

}  // namespace coppice::cuda
