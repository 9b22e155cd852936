#pragma once

#include <vector>

#include "kernels/cpu/kernel_table.h"
#include "kernels/logits_problem.h"
#include "kernels/loss/loss.h"

namespace coppice::cpu {

// See Backend::logits_loss.
std::vector<loss::RowValues> logits_loss(const KernelTable& kernels, const LogitsProblem& problem,
                                         loss::Loss& loss, int threads);

}  // namespace coppice::cpu
