#pragma once

#include "kernels/training.h"

namespace coppice::cpu {

double adamw(const AdamWStep& settings, const AdamWArrays& arrays, int threads);

}  // namespace coppice::cpu
