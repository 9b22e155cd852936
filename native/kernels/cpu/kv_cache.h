#pragma once

#include <span>

#include "core/views.h"
#include "kernels/kv_layout.h"

namespace coppice::cpu {

void write_kv(const KvLayer& cache, std::span<const KvSlot> slots, const Rows& keys, const Rows& values,
              int threads);
void copy_kv(const KvLayer& cache, std::span<const KvCopy> copies, int threads);

}  // namespace coppice::cpu
