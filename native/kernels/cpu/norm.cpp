#include "core/thread_pool.h"
#include "kernels/cpu/kernels.h"

namespace coppice::COPPICE_ISA {
namespace {

struct Moments {
  Vec mean;
  Vec scale;  // 1 / deviation
};

COPPICE_INLINE Moments compute_moments(const Norm& norm, const float* in) {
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
  return {splat(mean),
          splat(1 / __builtin_sqrtf(sum_lanes(squares) / static_cast<float>(width) + norm.epsilon))};
}

void normalize(const Norm& norm, const float* in, float* out, Write write) {
  const int width = norm.width;
  const auto [mean, scale] = compute_moments(norm, in);
  for (int i = 0; i < width; i += kLanes) {
    const int count = width - i;
    const Vec unit = (load_some(in + i, count) - mean) * scale;
    const Vec bias = norm.bias ? load_some(norm.bias + i, count) : zeros();
    const Vec value = fma(unit, load_some(norm.weight + i, count), bias);
    store_some(out + i, count, write == Write::kAdd ? load_some(out + i, count) + value : value);
  }
}

// With u the normalised input and g = gradient * weight: scale * (g - u mean(g u) - mean(g)). The last term
// is a layer norm's alone.
void normalize_backward(const Norm& norm, const float* in, const float* gradient, float* out, Write write) {
  const int width = norm.width;
  const Moments moments = compute_moments(norm, in);
  const auto unit = [&](int i) { return (load_some(in + i, width - i) - moments.mean) * moments.scale; };
  const auto weighted = [&](int i) {
    return load_some(gradient + i, width - i) * load_some(norm.weight + i, width - i);
  };
  Vec sum = zeros();
  Vec products = zeros();
  for (int i = 0; i < width; i += kLanes) {
    sum = sum + weighted(i);
    products = fma(weighted(i), unit(i), products);
  }
  const Vec mean_gradient =
      splat(norm.kind == NormKind::kLayer ? sum_lanes(sum) / static_cast<float>(width) : 0);
  const Vec mean_product = splat(sum_lanes(products) / static_cast<float>(width));
  for (int i = 0; i < width; i += kLanes) {
    const Vec earlier = write == Write::kAdd ? load_some(out + i, width - i) : zeros();
    store_some(out + i, width - i,
               fma(weighted(i) - fma(unit(i), mean_product, mean_gradient), moments.scale, earlier));
  }
}

}  // namespace

void norm_backward(const Norm& norm, const Rows& in, const Rows& gradient, const Rows& out, Write write,
                   int threads) {
  parallel_rows(out.rows, out.cols, threads, [&](int row) {
    for (int col = 0; col < out.cols; col += norm.width)
      normalize_backward(norm, in.row(row) + col, gradient.row(row) + col, out.row(row) + col, write);
  });
}

void norm(const Norm& norm, const Rows& in, const int* rows, const Rows& out, Write write, int threads) {
  parallel_rows(out.rows, out.cols, threads, [&](int row) {
    const float* source = in.row(rows ? rows[row] : row);
    for (int col = 0; col < out.cols; col += norm.width)
      normalize(norm, source + col, out.row(row) + col, write);
  });
}

}  // namespace coppice::COPPICE_ISA
