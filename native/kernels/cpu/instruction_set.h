#pragma once

#include <string_view>
#include <vector>

#include "kernels/cpu/kernel_table.h"

namespace coppice::cpu {

struct InstructionSet {
  const char* name;
  const KernelTable* kernels;
};

// Those that this build has and this machine runs, fastest first.
std::vector<InstructionSet> available_instruction_sets();

// The fastest if `name` is empty.
InstructionSet find_instruction_set(std::string_view name);

}  // namespace coppice::cpu
