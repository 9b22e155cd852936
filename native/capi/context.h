#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "capi/arguments.h"
#include "kernels/backend.h"
#include "kernels/cuda/cuda_backend.h"

struct coppice_context {  // NOLINT(readability-identifier-naming): C's name
  std::unique_ptr<coppice::Backend> backend;
  std::mutex mutex;
};

namespace coppice::capi {

std::function<std::unique_ptr<Backend>()> backend_maker(int device, int threads,
                                                        const cuda::Options& options);
SamplingParams checked_params(const coppice_sampling& given);

// Has a context's backend to itself while it lives.
class Turn {
 public:
  explicit Turn(coppice_context* context) : context_(required("context", context)), lock_(context_.mutex) {}
  Backend* operator->() const { return context_.backend.get(); }

 private:
  coppice_context& context_;
  std::lock_guard<std::mutex> lock_;
};

}  // namespace coppice::capi
