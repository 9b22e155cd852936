#pragma once

#include <span>
#include <vector>

#include "core/views.h"
#include "kernels/cuda/kv_layout.h"
#include "kernels/cuda/queue.h"

namespace coppice::cuda {

// One step's changes to the cache, on the device. Built once a step, used by every layer.
class KvUpdates {
 public:
  void prepare(Arena& arena, std::span<const KvSlot> slots, std::span<const KvCopy> copies);
  void write(const Stream& stream, const KvLayer& cache, const Rows& keys, const Rows& values) const;
  void copy(const Stream& stream, const KvLayer& cache) const;

 private:
  std::span<const KvSlot> slots_;
  std::vector<std::span<const KvCopy>> waves_;  // the copies of a wave do not depend on each other
};

}  // namespace coppice::cuda
