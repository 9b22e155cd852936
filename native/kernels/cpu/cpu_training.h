#pragma once

#include <memory>

#include "kernels/backend.h"
#include "kernels/cpu/kernel_table.h"

namespace coppice::cpu {

std::unique_ptr<TrainingOps> make_training_ops(const KernelTable& kernels, int threads);

}  // namespace coppice::cpu
