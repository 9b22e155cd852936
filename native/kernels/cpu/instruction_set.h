#pragma once

#include <string_view>
#include <vector>

#include "kernels/cpu/kernel_table.h"

namespace coppice::cpu {

// Under one name, every result has the same bits.
struct InstructionSet {
  const char* name;
  const char* base;           // the set that has these bits in every precision but bf16; it may be this one
  const char* int8_products;  // which instructions they use
  const KernelTable* kernels;
};

// Those that this build has and this machine runs, fastest first.
std::vector<InstructionSet> available_instruction_sets();

// The same, and under their names the int8 products that lesser processors get.
std::vector<InstructionSet> instruction_set_variants();

// The fastest if `name` is empty.
InstructionSet find_instruction_set(std::string_view name);

}  // namespace coppice::cpu
