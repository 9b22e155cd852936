#include <cmath>

#include "support.h"

namespace coppice::test {
namespace {

struct TestWeight {
  std::vector<double> values;
  Buffer memory;
  PackedWeight packed;

  // Packed in two uneven parts, as stacked tensors are.
  TestWeight(Backend& backend, Random& random, DType dtype, int rows, int cols)
      : memory(backend.allocate(backend.packed_bytes(dtype, rows, cols))),
        packed{memory.get(), dtype, rows, cols} {
    std::vector<float> source = normals(random, static_cast<size_t>(rows) * cols);
    source[0] = 3e-6F;  // subnormal in f16
    const Encoded encoded = encode(source, dtype);
    values = encoded.values;
    const Matrix whole{encoded.bytes.data(), dtype, rows, cols};
    const int split = rows / 3;
    backend.pack({whole.row(split), dtype, rows - split, cols}, split, packed);
    backend.pack({whole.data, dtype, split, cols}, 0, packed);
  }
};

void check_linear(Backend& backend, Random& random, DType dtype, int rows, int outputs, int depth,
                  double error) {
  INFO(rows, " x ", depth, " -> ", outputs, ", dtype ", static_cast<int>(dtype));
  const TestWeight weight(backend, random, dtype, outputs, depth);
  const bool with_bias = random() % 2 == 0;
  const Write write = random() % 2 == 0 ? Write::kAdd : Write::kStore;
  const int in_stride = depth + 1;
  const int out_stride = outputs + 3;
  std::vector<float> in = normals(random, static_cast<size_t>(rows) * in_stride);
  for (int row = 0; row < rows; ++row) in[row * in_stride + depth] = kNan;
  const std::vector<float> bias = normals(random, outputs);
  const std::vector<float> before = normals(random, static_cast<size_t>(rows) * out_stride);

  const DeviceArray device_in(backend, in);
  const DeviceArray device_bias(backend, bias);
  const DeviceArray device_out(backend, before);
  backend.linear(device_in.rows(rows).columns(0, depth), weight.packed,
                 with_bias ? device_bias.data() : nullptr, device_out.rows(rows).columns(0, outputs), write);
  const std::vector<float> out = device_out.download();

  for (int row = 0; row < rows; ++row) {
    for (int col = 0; col < outputs; ++col) {
      double sum =
          (with_bias ? bias[col] : 0.0) + (write == Write::kAdd ? before[row * out_stride + col] : 0.0);
      double magnitude = std::abs(sum) + 1;
      for (int k = 0; k < depth; ++k) {
        const double product = in[row * in_stride + k] * weight.values[col * depth + k];
        sum += product;
        magnitude += std::abs(product);
      }
      check_close(out[row * out_stride + col], sum, error * magnitude);
    }
    REQUIRE(out[row * out_stride + outputs] == before[row * out_stride + outputs]);
  }
}

TEST_CASE("linear matches float64 at every tile height and at odd sizes") {
  on_each_device([](Backend& backend, const Device& device) {
    // Of the terms' total size: a few float32 roundings, or one to 16 bits. One wrong term is far more.
    const double error = device.tensor_cores ? 8e-6 : 4e-7;
    Random random(1);
    for (const DType dtype : kAllDTypes) {
      if (device.tensor_cores && dtype != DType::kBf16) continue;
      for (int rows = 1; rows <= 17; ++rows) {
        check_linear(backend, random, dtype, rows, between(random, 1, 140), between(random, 1, 70), error);
      }
      check_linear(backend, random, dtype, 151, 35, 1601, error);  // several row blocks
    }
  });
}

TEST_CASE("a row of linear has the same bits among any other rows") {
  on_each_device([](Backend& backend, const Device& device) {
    constexpr int kRows = 67;
    constexpr int kOutputs = 51;
    constexpr int kDepth = 259;
    Random random(2);
    for (const DType dtype : kAllDTypes) {
      if (device.tensor_cores && dtype != DType::kBf16) continue;
      const TestWeight weight(backend, random, dtype, kOutputs, kDepth);
      const DeviceArray in(backend, normals(random, size_t{kRows} * kDepth));
      const auto in_batches_of = [&](int batch) {
        const DeviceArray out(backend, std::vector<float>(size_t{kRows} * kOutputs, kNan));
        for (int first = 0; first < kRows; first += batch) {
          const int count = std::min(batch, kRows - first);
          backend.linear(in.rows(kRows).slice(first, count), weight.packed, nullptr,
                         out.rows(kRows).slice(first, count), Write::kStore);
        }
        return out.download();
      };
      const std::vector<float> whole = in_batches_of(kRows);
      for (const int batch : {1, 2, 5, 7, 15, 64}) CHECK(same_bits(in_batches_of(batch), whole));
    }
  });
}

TEST_CASE("embed reads rows back out of a packed weight") {
  on_each_backend([](Backend& backend) {
    Random random(3);
    for (const DType dtype : kAllDTypes) {
      const TestWeight table(backend, random, dtype, 37, 21);
      const std::vector<int> ids = {36, 0, 17, 17, 15};
      const DeviceArray device_ids(backend, ids);
      const DeviceArray out(backend, std::vector<float>(ids.size() * 21, kNan));
      backend.embed(table.packed, device_ids.data(), 0.5F, out.rows(5), Write::kStore);
      backend.embed(table.packed, device_ids.data(), 1.5F, out.rows(5), Write::kAdd);
      const std::vector<float> values = out.download();
      for (size_t i = 0; i < values.size(); ++i) {
        REQUIRE(values[i] == 2 * table.values[ids[i / 21] * size_t{21} + i % 21]);
      }
    }
  });
}

}  // namespace
}  // namespace coppice::test
