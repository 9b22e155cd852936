#pragma once

#include <memory>

#include "kernels/backend.h"
#include "kernels/cpu/instruction_set.h"

namespace coppice::cpu {

// Device addresses are host addresses, and every operation has finished when it returns.
std::unique_ptr<Backend> make_backend(InstructionSet instruction_set, int threads);

}  // namespace coppice::cpu
