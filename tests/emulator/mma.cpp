#include "emulated_platform.h"

namespace coppice::cuda {

// The fragments as the PTX manual gives them. Hardware does not say how it rounds the sum of a step.
void mma_bf16(const uint32_t (&a)[4], const uint32_t (&b)[2], float (&sums)[4], emulator::Site site) {
  struct Fragments {
    uint16_t a[8];
    uint16_t b[4];
  } own{};
  std::memcpy(own.a, a, sizeof own.a);
  std::memcpy(own.b, b, sizeof own.b);
  const auto lanes = emulator::exchange(~0U, own, site);
  for (int i = 0; i < 4; ++i) {
    const int row = emulator::lane() / 4 + i / 2 * 8;
    const int col = emulator::lane() % 4 * 2 + i % 2;
    double sum = sums[i];
    for (int holder = 0; holder < 4; ++holder) {  // of k = 2 * holder + {0, 1, 8, 9}
      const Fragments of_row = lanes[row % 8 * 4 + holder];
      const Fragments of_col = lanes[col * 4 + holder];
      for (int j = 0; j < 4; ++j) {
        sum += double{bf16_to_float(of_row.a[j / 2 * 4 + row / 8 * 2 + j % 2])} * bf16_to_float(of_col.b[j]);
      }
    }
    sums[i] = static_cast<float>(sum);
  }
}

}  // namespace coppice::cuda
