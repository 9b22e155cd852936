#include <algorithm>
#include <cmath>

#include "kernels/cpu/cpu_backend.h"
#include "support.h"

namespace coppice::test {
namespace {

struct Product {
  int rows;
  int outputs;
  int depth;
  std::vector<float> in;
  std::vector<float> weights;

  Product(Random& random, int rows, int outputs, int depth)
      : rows(rows),
        outputs(outputs),
        depth(depth),
        in(normals(random, static_cast<size_t>(rows) * depth)),
        weights(normals(random, static_cast<size_t>(outputs) * depth)) {}

  // 1 + in * weights^T + 2, `batch` rows at a time.
  std::vector<float> run(cpu::InstructionSet set, int threads, int batch) const {
    const auto backend = cpu::make_backend(set, threads);
    const Buffer memory = backend->allocate(backend->quantized_bytes(outputs, depth));
    const PackedWeight weight{memory.get(), DType::kF32, outputs, depth, Precision::kInt8};
    const Matrix whole{weights.data(), DType::kF32, outputs, depth};
    const int split = outputs / 3;
    backend->quantize({whole.row(split), DType::kF32, outputs - split, depth}, split, weight);
    backend->quantize({whole.data, DType::kF32, split, depth}, 0, weight);

    const std::vector<float> bias(outputs, 2);
    const DeviceArray input(*backend, in);
    const DeviceArray out(*backend, std::vector<float>(static_cast<size_t>(rows) * outputs, 1));
    for (int first = 0; first < rows; first += batch) {
      const int count = std::min(batch, rows - first);
      backend->linear(input.rows(rows).slice(first, count), weight, bias.data(),
                      out.rows(rows).slice(first, count), Write::kAdd);
    }
    return out.download();
  }

  // Rounding errors add up like noise, to about 2% of |x| |w| / sqrt(depth). This allows six times that.
  void check(const std::vector<float>& out) const {
    for (int row = 0; row < rows; ++row) {
      for (int col = 0; col < outputs; ++col) {
        double sum = 3;
        double in_squares = 0;
        double weight_squares = 0;
        for (int k = 0; k < depth; ++k) {
          const double x = in[row * depth + k];
          const double w = weights[col * depth + k];
          sum += x * w;
          in_squares += x * x;
          weight_squares += w * w;
        }
        check_close(out[row * outputs + col], sum,
                    0.12 * std::sqrt(in_squares * weight_squares / depth) + 1e-6);
      }
    }
  }
};

TEST_CASE("int8 products are close to float64, with the same bits in any batch and on any instruction set") {
  Random random(1);
  const auto sets = cpu::instruction_set_variants();
  for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 17, 32, 49, 151}) {
    Product product(random, rows, between(random, 1, 70), rows > 100 ? 1601 : between(random, 1, 200));
    product.in[0] = 40;  // an outlier
    const std::vector<float> out = product.run(sets.front(), 3, rows);
    product.check(out);
    for (const cpu::InstructionSet set : sets) {
      INFO(rows, " rows on ", std::string(set.name), " by ", std::string(set.int8_products));
      CHECK(same_bits(product.run(set, 1, 1 + rows / 3), out));
      if (rows < 100) CHECK(same_bits(product.run(set, 1, rows), out));
    }
  }
}

TEST_CASE("int8 sums do not overflow when every value is at its limit") {
  Random random(2);
  Product product(random, 2, 2, 64);
  // A rotation turns a lone first value into 64 equal ones.
  for (std::vector<float>* values : {&product.in, &product.weights}) {
    std::ranges::fill(*values, 0.0F);
    (*values)[0] = 5;
    (*values)[64] = -5;
  }
  for (const cpu::InstructionSet set : cpu::instruction_set_variants()) product.check(product.run(set, 1, 2));
}

TEST_CASE("an int8 row of zeros gives zeros, and one that is not finite spoils itself alone") {
  Random random(3);
  Product product(random, 4, 3, 131);
  std::fill_n(product.in.begin(), 131, 0.0F);
  product.in[131 + 130] = kNan;
  product.in[2 * 131 + 17] = kInf;
  product.weights[2 * 131 + 70] = kNan;
  for (const cpu::InstructionSet set : cpu::instruction_set_variants()) {
    const std::vector<float> out = product.run(set, 1, 4);
    CHECK(out[0] == 3);
    for (int i = 0; i < 12; ++i) CHECK(std::isnan(out[i]) == (i / 3 == 1 || i / 3 == 2 || i % 3 == 2));
  }
}

}  // namespace
}  // namespace coppice::test
