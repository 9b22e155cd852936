#pragma once

#include <span>

#include "kernels/loss/loss.h"

namespace coppice::cpu {

// Loss::evaluate, a thread to a sequence.
void policy_loss(loss::Loss& loss, std::span<const loss::RowValues> live, int threads);

}  // namespace coppice::cpu
