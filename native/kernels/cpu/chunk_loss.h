#pragma once

#include <span>

#include "kernels/cpu/kernel_table.h"
#include "kernels/training.h"

namespace coppice::cpu {

// Each row goes from logits to values, and on to its gradient while it is still in the cache.
void chunk_loss(const KernelTable& kernels, const LogitsChunk& chunk, std::span<loss::RowValues> values,
                int threads);

}  // namespace coppice::cpu
