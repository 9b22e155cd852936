#include <cmath>
#include <numbers>

#include "support.h"

namespace coppice::test {
namespace {

void check_norm(Backend& backend, Random& random, NormKind kind, int width) {
  constexpr int kHeads = 3;
  const int cols = kHeads * width;
  const bool layer = kind == NormKind::kLayer;
  std::vector<float> in = normals(random, size_t{5} * cols, 4);
  for (float& value : in) value += 2;
  const std::vector<float> weight = normals(random, width);
  const std::vector<float> bias = normals(random, width);
  const std::vector<int> picked = {4, 0, 4};

  const DeviceArray device_in(backend, in);
  const DeviceArray device_weight(backend, weight);
  const DeviceArray device_bias(backend, bias);
  const DeviceArray device_picked(backend, picked);
  const DeviceArray device_out(backend, std::vector<float>(picked.size() * cols, kNan));
  for (const Write write : {Write::kStore, Write::kAdd}) {
    backend.norm({kind, 0.01F, width, device_weight.data(), layer ? device_bias.data() : nullptr},
                 device_in.rows(5), device_picked.data(), device_out.rows(3), write);
  }
  const std::vector<float> out = device_out.download();

  for (int head = 0; head < 3 * kHeads; ++head) {
    const auto x = std::span(in).subspan(picked[head / kHeads] * cols + head % kHeads * width, width);
    double mean = 0;
    double variance = 0;
    for (const double value : x) mean += layer ? value / width : 0;
    for (const double value : x) variance += (value - mean) * (value - mean) / width;
    for (int i = 0; i < width; ++i) {
      const double expected = (x[i] - mean) / std::sqrt(variance + 0.01) * weight[i] + (layer ? bias[i] : 0);
      check_close(out[head * width + i] / 2, expected, 3e-6);
    }
  }
}

TEST_CASE("norms match float64, head by head, on gathered rows") {
  on_each_backend([](Backend& backend) {
    Random random(1);
    for (const NormKind kind : {NormKind::kRms, NormKind::kLayer}) {
      for (const int width : {1, 7, 16, 33, 577, 1100}) check_norm(backend, random, kind, width);
    }
  });
}

TEST_CASE("rope rotates each dimension with its partner half a head away") {
  on_each_backend([](Backend& backend) {
    Random random(2);
    for (const int half : {1, 5, 16, 37}) {
      constexpr int kRows = 4;
      const int cols = 3 * 2 * half;
      const std::vector<float> in = normals(random, size_t{kRows} * cols);
      const std::vector<float> rotations = normals(random, size_t{kRows} * 2 * half);
      const DeviceArray heads(backend, in);
      const DeviceArray device_rotations(backend, rotations);
      backend.rope(heads.rows(kRows), device_rotations.rows(kRows));
      const std::vector<float> out = heads.download();
      for (int i = 0; i < kRows * cols; ++i) {
        const int at = i / cols * 2 * half + i % half;
        const double partner = i % (2 * half) < half ? -in[i + half] : in[i - half];
        check_close(out[i], double{in[i]} * rotations[at] + partner * rotations[at + half], 2e-6);
      }
    }
  });
}

TEST_CASE("activations match float64, also far out") {
  on_each_backend([](Backend& backend) {
    constexpr int kRows = 3;
    constexpr int kWidth = 1003;
    Random random(3);
    std::vector<float> in = normals(random, size_t{kRows} * 2 * kWidth, 4);
    std::ranges::copy(std::vector<float>{0, 87.5F, -87.5F, 200, -200, 1e20F, -1e20F}, in.begin());
    const DeviceArray device_in(backend, in);
    const DeviceArray out(backend, std::vector<float>(size_t{kRows} * kWidth, kNan));

    backend.activation(ActivationKind::kSwiglu, device_in.rows(kRows), out.rows(kRows));
    const std::vector<float> swiglu = out.download();
    backend.activation(ActivationKind::kGeglu, device_in.rows(kRows), out.rows(kRows));
    const std::vector<float> geglu = out.download();
    backend.activation(ActivationKind::kGelu, device_in.rows(kRows).columns(0, kWidth), out.rows(kRows));
    const std::vector<float> gelu = out.download();

    for (int i = 0; i < kRows * kWidth; ++i) {
      const int at = i / kWidth * 2 * kWidth + i % kWidth;
      const double x = in[at];
      const double gated = x / (1 + std::exp(-x)) * in[at + kWidth];
      check_close(swiglu[i], gated, 6e-7 * std::abs(gated) + 1e-30);
      const double smooth =
          x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
      check_close(gelu[i], smooth, 6e-7 * std::abs(smooth) + 1e-7);
      CHECK(geglu[i] == gelu[i] * in[at + kWidth]);
    }
  });
}

}  // namespace
}  // namespace coppice::test
