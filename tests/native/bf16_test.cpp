#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/cpu/cpu_backend.h"
#include "reference_model.h"
#include "support.h"
#include "tiny_model.h"

namespace coppice::test {
namespace {

// To eight significant bits, ties to even, without the code under test.
float nearest_bf16(float value) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return static_cast<float>(std::ldexp(std::nearbyint(fraction * 256), exponent - 8));
}

struct Bf16Product {
  int rows;
  int outputs;
  int depth;
  std::vector<float> in;  // each row is followed by a NaN
  Encoded weights;
  std::vector<float> bias;    // or none
  std::vector<float> before;  // each row is followed by a value that must stay
  Write write;

  Bf16Product(Random& random, int rows, int outputs, int depth)
      : rows(rows),
        outputs(outputs),
        depth(depth),
        in(normals(random, static_cast<size_t>(rows) * (depth + 1))),
        weights(encode(normals(random, static_cast<size_t>(outputs) * depth), DType::kBf16)),
        bias(normals(random, random() % 2 * outputs)),
        before(normals(random, static_cast<size_t>(rows) * (outputs + 1))),
        write(random() % 2 == 0 ? Write::kAdd : Write::kStore) {
    for (int row = 0; row < rows; ++row) input(row, depth) = kNan;
  }

  float& input(int row, int col) { return in[row * (depth + 1) + col]; }

  std::vector<float> run(cpu::InstructionSet set, int threads, int batch) const {
    const auto backend = cpu::make_backend(set, threads);
    const Buffer memory = backend->allocate(backend->packed_bytes(DType::kBf16, outputs, depth));
    const PackedWeight weight{memory.get(), DType::kBf16, outputs, depth, Precision::kBf16};
    backend->pack({weights.bytes.data(), DType::kBf16, outputs, depth}, 0, weight);
    const DeviceArray inputs(*backend, in);
    const DeviceArray out(*backend, before);
    for (int first = 0; first < rows; first += batch) {
      const int count = std::min(batch, rows - first);
      backend->linear(inputs.rows(rows).slice(first, count).columns(0, depth), weight,
                      bias.empty() ? nullptr : bias.data(),
                      out.rows(rows).slice(first, count).columns(0, outputs), write);
    }
    return out.download();
  }

  // To a few float32 roundings of the terms' total size. Inputs that were not rounded are off by far more.
  void check(const std::vector<float>& out) const {
    std::vector<double> rounded(depth);
    for (int row = 0; row < rows; ++row) {
      for (int k = 0; k < depth; ++k) rounded[k] = nearest_bf16(in[row * (depth + 1) + k]);
      const int first = row * (outputs + 1);
      for (int col = 0; col < outputs; ++col) {
        double sum = (bias.empty() ? 0.0 : bias[col]) + (write == Write::kAdd ? before[first + col] : 0.0);
        double magnitude = std::abs(sum) + 1;
        for (int k = 0; k < depth; ++k) {
          const double product = rounded[k] * weights.values[col * depth + k];
          sum += product;
          magnitude += std::abs(product);
        }
        check_close(out[first + col], sum, 6e-7 * magnitude);
      }
      REQUIRE(out[first + outputs] == before[first + outputs]);
    }
  }
};

TEST_CASE("bf16 products match float64 on rounded inputs, with the same bits in any batch") {
  for (const cpu::InstructionSet set : cpu::available_instruction_sets()) {
    Random random(1);
    for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 16, 17, 31, 32, 33, 49, 131}) {
      Bf16Product product(random, rows, rows > 100 ? 19 : between(random, 1, 110),
                          rows > 100 ? 1101 : between(random, 1, 100));
      INFO("on ", std::string(set.name), ", ", rows, " x ", product.depth, " -> ", product.outputs);
      const std::vector<float> out = product.run(set, 1, rows);
      product.check(out);
      CHECK(same_bits(product.run(set, 3, rows > 100 ? 67 : 1 + rows / 4), out));
    }
  }
}

TEST_CASE("bf16 products round their inputs to nearest even") {
  const std::pair<float, float> cases[] = {
      {0x1.01p0F, 1},      {0x1.03p0F, 0x1.04p0F}, {0x1.010002p0F, 0x1.02p0F}, {-0x1.02fffep9F, -0x1.02p9F},
      {0x1.ffp-3F, 0.25F}, {0x1.ffp127F, kInf}};
  Random random(2);
  Bf16Product product(random, std::size(cases), 1, 1);
  product.weights = encode(std::vector{1.0F}, DType::kBf16);
  product.bias = {};
  product.write = Write::kStore;
  for (int row = 0; row < product.rows; ++row) product.input(row, 0) = cases[row].first;
  for (const cpu::InstructionSet set : cpu::available_instruction_sets()) {
    const std::vector<float> out = product.run(set, 1, product.rows);
    for (size_t row = 0; row < std::size(cases); ++row) CHECK(out[2 * row] == cases[row].second);
  }
}

TEST_CASE("in bf16, a NaN of any bits spoils its own row or column alone") {
  Random random(3);
  Bf16Product product(random, 5, 35, 41);
  product.input(1, 40) = std::bit_cast<float>(0x7fffffffU);
  product.input(2, 0) = std::bit_cast<float>(0xff800001U);
  // It directly follows the first panel, which ends in the middle of an AMX register.
  product.weights.bytes[size_t{2} * 16 * 41] = product.weights.bytes[size_t{2} * 16 * 41 + 1] =
      std::byte{0xff};
  for (const cpu::InstructionSet set : cpu::available_instruction_sets()) {
    for (const int batch : {5, 1}) {
      const std::vector<float> out = product.run(set, 1, batch);
      for (int i = 0; i < 5 * 36; ++i) {
        const int row = i / 36;
        if (i % 36 < 35) REQUIRE(std::isnan(out[i]) == (row == 1 || row == 2 || i % 36 == 16));
      }
    }
  }
}

TEST_CASE("no product's peak counts fewer operations a step than that of float32") {
  for (const cpu::InstructionSet set : cpu::instruction_set_variants()) {
    const double floats = set.kernels->peak_floats(3);
    CHECK(set.kernels->peak_bf16(3) >= floats);
    CHECK(set.kernels->peak_bytes(3) >= floats);
  }
}

// The tiny model with its matrices in float32, moved off the bf16 values by less than it takes to round to
// others.
WeightSources with_float_matrices(WeightSources sources, bool moves_embedding) {
  for (auto& [name, parts] : sources) {
    TensorSource& part = parts[0];
    if (part.rows == 1) continue;
    std::vector<uint16_t> halves(static_cast<size_t>(part.rows) * part.cols);
    part.read(0, std::as_writable_bytes(std::span(halves)));
    const float factor = name != "embedding" || moves_embedding ? 0.999F : 1;
    std::vector<float> floats(halves.size());
    std::ranges::transform(halves, floats.begin(),
                           [&](uint16_t half) { return bf16_to_float(half) * factor; });
    part.dtype = DType::kF32;
    part.read = [floats](size_t offset, std::span<std::byte> out) {
      std::memcpy(out.data(), &floats[offset / sizeof(float)], out.size());
    };
  }
  return sources;
}

TEST_CASE("a bf16 model rounds float32 matrices but not the embedding, also through a partial update") {
  ModelSpec spec = tiny_spec();
  spec.numerics.precision = Precision::kBf16;
  const auto backend = best_cpu(1).make();
  const std::vector<int> tokens = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8};
  const auto load = [&](const WeightSources& sources, const Weights* current = nullptr) {
    return std::make_shared<Weights>(load_weights(*backend, spec, sources, {{}, current}));
  };
  const auto score = [&](const std::shared_ptr<Weights>& weights) {
    const auto loop = tiny_loop(best_cpu(1).make(), 4, {}, spec);
    run_alone(*loop, UpdateRequest{weights, 1});
    return run_alone(*loop, scoring({tokens[0]}, {{tokens.begin() + 1, tokens.end()}}))[0].logprobs;
  };

  const auto halves = load(tiny_weights(7));
  const std::vector<float> logprobs = score(halves);
  const auto exact = ReferenceModel(spec, tiny_weights(7), {}).score(tokens, 1);
  double largest_error = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    check_close(logprobs.at(i), exact[i].logprob, 0.1);
    largest_error = std::max(largest_error, std::abs(logprobs[i] - exact[i].logprob));
  }
  CHECK(largest_error > 5e-4);
  CHECK(halves->bytes == load_weights(*backend, tiny_spec(), tiny_weights(7)).bytes);  // the head is shared
  CHECK(same_bits(score(load(with_float_matrices(tiny_weights(7), false))), logprobs));

  WeightSources sources = with_float_matrices(tiny_weights(7), true);
  const auto floats = load(sources);
  CHECK(score(floats) != logprobs);
  for (const char* kept : {"embedding", "layers.1.qkv.weight"}) sources[kept][0].read = {};
  CHECK(same_bits(score(load(sources, floats.get())), score(floats)));
}

}  // namespace
}  // namespace coppice::test
