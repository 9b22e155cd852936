#include "core/thread_pool.h"
#include "kernels/cpu/kernels.h"

namespace coppice::COPPICE_ISA {
namespace {

void normalize(const Norm& norm, const float* in, float* out) {
  const int width = norm.width;
  float mean = 0;
  if (norm.kind == NormKind::kLayer) {
    Vec sum = zeros();
    for (int i = 0; i < width; i += kLanes) sum = sum + load_some(in + i, width - i);
    mean = sum_lanes(sum) / static_cast<float>(width);
  }
  Vec squares = zeros();
  for (int i = 0; i < width; i += kLanes) {
    const Vec centred = load_some(in + i, width - i, mean) - splat(mean);
    squares = fma(centred, centred, squares);
  }
  const Vec scale = splat(1 / __builtin_sqrtf(sum_lanes(squares) / static_cast<float>(width) + norm.epsilon));
  for (int i = 0; i < width; i += kLanes) {
    const int count = width - i;
    const Vec unit = (load_some(in + i, count) - splat(mean)) * scale;
    const Vec bias = norm.bias ? load_some(norm.bias + i, count) : zeros();
    store_some(out + i, count, fma(unit, load_some(norm.weight + i, count), bias));
  }
}

}  // namespace

void norm(const Norm& norm, const Rows& in, const int* rows, const Rows& out, int threads) {
  parallel_rows(out.rows, out.cols, threads, [&](int row) {
    const float* source = in.row(rows ? rows[row] : row);
    for (int col = 0; col < out.cols; col += norm.width) normalize(norm, source + col, out.row(row) + col);
  });
}

}  // namespace coppice::COPPICE_ISA
