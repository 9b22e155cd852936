#include "kernels/cpu/instruction_set.h"

#include <algorithm>
#include <string>

#include "core/error.h"
#include "kernels/cpu/cpu_features.h"
#include "kernels/cpu/hardware_products.h"

namespace coppice {

// clang-format off
namespace avx512 { extern const cpu::KernelTable kKernels; }
namespace avx2 { extern const cpu::KernelTable kKernels; }
namespace neon { extern const cpu::KernelTable kKernels; }
namespace portable { extern const cpu::KernelTable kKernels; }
// clang-format on

namespace cpu {
namespace {

struct Variant {
  const char* name;
  const char* base;
  KernelTable kernels;
  const char* int8_products = "plain";

  Variant with_int8(const char* instructions, LinearKernel* linear, PeakKernel* peak) const {
    Variant variant = *this;
    variant.int8_products = instructions;
    variant.kernels.linear_int8 = linear;
    variant.kernels.peak_bytes = peak;
    return variant;
  }

  // Each of these instructions rounds its sums in its own way, hence the name.
  Variant with_bf16(const char* new_name, LinearKernel* linear, PeakKernel* peak) const {
    Variant variant = *this;
    variant.name = new_name;
    variant.kernels.linear_bf16 = linear;
    variant.kernels.peak_bf16 = peak;
    return variant;
  }
};

// Fastest first. Each is put in front of those that it beats.
std::vector<Variant> list_variants([[maybe_unused]] const Features& has) {
  std::vector<Variant> list{{"portable", "portable", portable::kKernels}};
  [[maybe_unused]] const auto add = [&](const Variant& variant, bool is_faster = true) {
    list.insert(list.begin() + (is_faster ? 0 : 1), variant);
  };
#if defined(__x86_64__)
  using namespace avx512;
  if (has.avx2) add({"avx2", "avx2", avx2::kKernels});
  if (has.avx512) add({"avx512", "avx512", avx512::kKernels});
  if (has.vnni) add(list[0].with_int8("vnni", linear_vnni, peak_vnni));
  if (has.avx512_bf16)
    add(list[0].with_bf16("avx512-bf16", linear_dpbf16, peak_dpbf16), !has.slow_new_products);
  if (has.amx)
    add(list[0]
            .with_int8("amx", linear_amx_int8, peak_amx_int8)
            .with_bf16("amx", linear_amx_bf16, peak_amx_bf16));
#elif defined(__aarch64__)
  using namespace neon;
  add({"neon", "neon", neon::kKernels});
  if (has.dot) add(list[0].with_int8("sdot", linear_sdot, peak_sdot));
  if (has.i8mm) add(list[0].with_int8("smmla", linear_smmla, peak_smmla), !has.slow_new_products);
  if (has.arm_bf16) add(list[0].with_bf16("neon-bf16", linear_bfmmla, peak_bfmmla), !has.slow_new_products);
#endif
  return list;
}

}  // namespace

std::vector<InstructionSet> instruction_set_variants() {
  // Never destroyed: an engine's thread may still be using a table as the process exits.
  static const auto& variants = *new std::vector<Variant>(list_variants(detect_features()));
  std::vector<InstructionSet> sets;
  sets.reserve(variants.size());
  for (const auto& [name, base, kernels, int8_products] : variants)
    sets.push_back({name, base, int8_products, &kernels});
  return sets;
}

std::vector<InstructionSet> available_instruction_sets() {
  std::vector<InstructionSet> sets;
  for (const InstructionSet& set : instruction_set_variants()) {
    if (std::ranges::count(sets, std::string_view(set.name), &InstructionSet::name) == 0) sets.push_back(set);
  }
  return sets;
}

InstructionSet find_instruction_set(std::string_view name) {
  std::string names;
  for (const InstructionSet& set : available_instruction_sets()) {
    if (name.empty() || name == set.name) return set;
    names += (names.empty() ? "" : ", ") + std::string(set.name);
  }
  throw Error("UNAVAILABLE", "COPPICE_ISA: expected an instruction set of this machine (" + names +
                                 "), got '" + std::string(name) + "'");
}

}  // namespace cpu
}  // namespace coppice
