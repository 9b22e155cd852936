// The most that one core can do, for `coppice bench` to hold the kernels against.
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/peak.h"

namespace coppice::COPPICE_ISA {
namespace {

constexpr int kReadStreams = 4;

}  // namespace

double peak_floats(int steps) {
  const Reg factor = opaque(reg_splat(1e-4F));
  run_chains(steps, [&](Reg chain) { return reg_fma(chain, factor, chain); });
  return 2.0 * kRegLanes * kPeakChains * steps;
}

// The two operations in the inner loop of linear_int8.
double peak_bytes(int steps) {
  const RegBits weights = opaque(RegBits{} + 0x01010101U);
  const RegShorts term = opaque(RegShorts{} + 1);
  run_chains(steps, [&](Reg chain) {
    return __builtin_bit_cast(Reg, reg_multiply_bytes(bits_of(chain), weights) + term);
  });
  return 2.0 * sizeof(Reg) * kPeakChains * steps;
}

#ifdef COPPICE_ISA_AVX512
double peak_vnni(int steps) {
  const RegBits bytes = opaque(RegBits{} + 0x01010101U);
  run_chains(steps, [&](Reg chain) {
    return __builtin_bit_cast(Reg, reg_add_dots(__builtin_bit_cast(RegInts, chain), bytes, bytes));
  });
  return 2.0 * sizeof(Reg) * kPeakChains * steps;
}
#endif

// One core keeps more lines in flight over several streams than over one.
float sum_floats(const float* data, size_t count) {
  const size_t length = count / kReadStreams;
  Vec total = zeros();
  for (size_t at = 0; at < length; at += kLanes) {
    Vec sum = load(data + at);
    COPPICE_UNROLL for (int stream = 1; stream < kReadStreams; ++stream) {
      sum = sum + load(data + stream * length + at);
    }
    total = total + sum;
  }
  return sum_lanes(total);
}

}  // namespace coppice::COPPICE_ISA
