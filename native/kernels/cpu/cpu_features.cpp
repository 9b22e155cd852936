#include "kernels/cpu/cpu_features.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace coppice::cpu {

#if defined(__x86_64__)

namespace {

struct CpuidLeaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;

  CpuidLeaf(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx); }
};

// Whether the system saves the tile registers, and will do so for this process.
bool may_use_tiles() {
#if defined(__linux__)
  constexpr unsigned kTileConfig = 17;
  constexpr unsigned kTileData = 18;
  constexpr unsigned kBoth = 1U << kTileConfig | 1U << kTileData;
  constexpr long kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  unsigned xcr0 = 0;
  __asm__ volatile("xgetbv" : "=a"(xcr0) : "c"(0) : "edx");
  return (xcr0 & kBoth) == kBoth && syscall(SYS_arch_prctl, kRequestPermission, long{kTileData}) == 0;
#else
  return false;
#endif
}

}  // namespace

Features detect_features() {
  Features has;
  // Every processor with AVX2 and FMA has F16C. Not every compiler can ask about that, or BF16 and AMX.
  has.avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  has.avx512 = has.avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512bw");
  if (!has.avx512) return has;
  constexpr unsigned kAvx512Bf16 = 1U << 5;
  constexpr unsigned kAmx = 1U << 22 | 1U << 24 | 1U << 25;  // BF16, TILE and INT8
  const CpuidLeaf extended(7, 0);
  has.vnni = __builtin_cpu_supports("avx512vnni");
  has.avx512_bf16 = extended.eax >= 1 && (CpuidLeaf(7, 1).eax & kAvx512Bf16) != 0;
  has.amx = has.vnni && has.avx512_bf16 && (extended.edx & kAmx) == kAmx && may_use_tiles();
  has.slow_new_products = __builtin_cpu_is("intel");
  return has;
}

#elif defined(__aarch64__) && defined(__linux__)

Features detect_features() {
  // HWCAP_ASIMDDP, HWCAP2_I8MM and HWCAP2_BF16, which older headers lack.
  Features has;
  has.dot = (getauxval(AT_HWCAP) >> 20 & 1) != 0;
  has.i8mm = has.dot && (getauxval(AT_HWCAP2) >> 13 & 1) != 0;
  has.arm_bf16 = (getauxval(AT_HWCAP2) >> 14 & 1) != 0;
  return has;
}

#elif defined(__aarch64__) && defined(__APPLE__)

Features detect_features() {
  const auto is_set = [](const char* name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
  };
  Features has;
  has.dot = is_set("hw.optional.arm.FEAT_DotProd");
  has.i8mm = has.dot && is_set("hw.optional.arm.FEAT_I8MM");
  has.arm_bf16 = is_set("hw.optional.arm.FEAT_BF16");
  has.slow_new_products = true;
  return has;
}

#else

Features detect_features() { return {}; }

#endif

}  // namespace coppice::cpu
