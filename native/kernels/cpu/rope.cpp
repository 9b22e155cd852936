#include "core/thread_pool.h"
#include "kernels/cpu/kernels.h"

namespace coppice::COPPICE_ISA {

void rope(const Rows& heads, const Rows& rotations, bool is_inverse, int threads) {
  const int half = rotations.cols / 2;
  const float sign = is_inverse ? -1 : 1;
  parallel_rows(heads.rows, heads.cols, threads, [&](int row) {
    for (int i = 0; i < half; i += kLanes) {
      const int count = half - i;
      const Vec cos = load_some(rotations.row(row) + i, count);
      const Vec sin = load_some(rotations.row(row) + half + i, count) * splat(sign);
      for (int col = i; col < heads.cols; col += rotations.cols) {
        float* pair = heads.row(row) + col;
        const Vec x = load_some(pair, count);
        const Vec y = load_some(pair + half, count);
        store_some(pair, count, x * cos - y * sin);
        store_some(pair + half, count, y * cos + x * sin);
      }
    }
  });
}

}  // namespace coppice::COPPICE_ISA
