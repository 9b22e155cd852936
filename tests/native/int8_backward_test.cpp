#include <cmath>

#include "kernels/cpu/cpu_backend.h"
#include "support.h"

namespace coppice::test {
namespace {

// A rotation turns a unit vector into values of one size, which quantize without error. So the forward
// products of unit vectors are the weights that the model has, whatever their layout.
void check_int8_backward(cpu::InstructionSet set, Random& random, int rows, int outputs, int inputs) {
  INFO(std::string(set.name), ": ", rows, " x ", outputs, " x ", inputs);
  const auto backend = cpu::make_backend(set, 3);
  std::vector<float> source = normals(random, static_cast<size_t>(outputs) * inputs);
  for (size_t i = 0; i < source.size(); ++i) source[i] *= static_cast<float>(1 + i / inputs % 5);
  const Buffer memory = backend->allocate(backend->quantized_bytes(outputs, inputs));
  const PackedWeight weight{memory.get(), DType::kF32, outputs, inputs, Precision::kInt8};
  backend->quantize({source.data(), DType::kF32, outputs, inputs}, 0, weight);

  std::vector<float> identity(static_cast<size_t>(inputs) * inputs);
  for (int i = 0; i < inputs; ++i) identity[i * inputs + i] = 1;
  const DeviceArray products(*backend, source);
  backend->linear(DeviceArray(*backend, identity).rows(inputs), weight, nullptr, products.rows(inputs),
                  Write::kStore);
  const std::vector<float> transposed = products.download();

  const std::vector<float> gradient = normals(random, static_cast<size_t>(rows) * outputs);
  const auto backward = [&](Backend& on, float before, Write write) {
    const DeviceArray out(on, std::vector<float>(static_cast<size_t>(rows) * inputs, before));
    on.training().linear_backward(DeviceArray(on, gradient).rows(rows), weight, out.rows(rows), write);
    return out.download();
  };
  const std::vector<float> stored = backward(*backend, kNan, Write::kStore);
  const std::vector<float> added = backward(*backend, 7, Write::kAdd);
  CHECK(same_bits(stored, backward(*cpu::make_backend(set, 1), kNan, Write::kStore)));
  for (int i = 0; i < rows * inputs; ++i) {
    double sum = 0;
    for (int k = 0; k < outputs; ++k)
      sum += double{gradient[i / inputs * outputs + k]} * transposed[i % inputs * outputs + k];
    check_close(stored[i], sum, 2e-5 * std::sqrt(outputs));
    check_close(added[i], 7 + sum, 2e-5 * std::sqrt(outputs));
  }
}

TEST_CASE("the backward product of int8 weights is the transpose of their forward product") {
  Random random(1);
  for (const cpu::InstructionSet set : cpu::available_instruction_sets()) {
    for (const int inputs : {1, 21, 64, 131})
      check_int8_backward(set, random, between(random, 1, 20), between(random, 1, 70), inputs);
  }
  check_int8_backward(cpu::find_instruction_set(""), random, 2, 40'003, 17);  // in several slabs
}

}  // namespace
}  // namespace coppice::test
