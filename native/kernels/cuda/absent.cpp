#include "core/error.h"
#include "kernels/cuda/cuda_backend.h"

namespace coppice::cuda {

Gpu find_gpu() {
  return {false,
          "this build has no CUDA; add it with `COPPICE_CUDA=1 npm rebuild coppice` "
          "(in a clone: `npm run build:cuda`; for the C library or Python, see docs/reference/c-library.md)"};
}

std::unique_ptr<Backend> make_backend(const Options& /*options*/) {
  throw Error("UNAVAILABLE", find_gpu().description);
}

}  // namespace coppice::cuda
