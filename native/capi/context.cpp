#include "capi/context.h"

#include <cstdlib>

#include "core/machine.h"
#include "core/thread_pool.h"
#include "kernels/cpu/cpu_backend.h"

namespace coppice::capi {

std::function<std::unique_ptr<Backend>()> backend_maker(int device, int threads,
                                                        const cuda::Options& options) {
  require_within("threads", threads, 0, kMaxThreads);
  if (device == COPPICE_CUDA) return [options] { return cuda::make_backend(options); };
  if (device != COPPICE_CPU) refuse("device", "COPPICE_CPU or COPPICE_CUDA", show(device));
  const char* name = std::getenv("COPPICE_ISA");  // NOLINT(concurrency-mt-unsafe): we never set any
  return
      [set = cpu::find_instruction_set(name ? name : ""),
       count = threads > 0 ? threads : usable_processors().cores] { return cpu::make_backend(set, count); };
}

}  // namespace coppice::capi

coppice_status coppice_context_create(int32_t device, int32_t threads, coppice_context** context) {
  using namespace coppice::capi;
  return guarded([&] {
    required("context", context) = nullptr;
    *context = new coppice_context{backend_maker(device, threads, {.attention_bytes = 0})(), {}};
  });
}

void coppice_context_destroy(coppice_context* context) { delete context; }
