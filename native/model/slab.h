#pragma once

#include <cstdint>
#include <vector>

#include "kernels/backend.h"
#include "model/tensor_source.h"

namespace coppice {

// Host memory for some rows of a tensor on their way to a device. A result is valid until the next call,
// whose argument it may be.
class Slab {
 public:
  Matrix read(const TensorSource& part, int first, int count);
  Matrix read_back(Backend& backend, const PackedWeight& weight, int first, int count);
  Matrix convert(const Matrix& values, DType dtype);

 private:
  Matrix widen(const Matrix& values);

  std::vector<std::byte> stored_;
  std::vector<std::byte> transposed_;
  std::vector<float> widened_;
  std::vector<uint16_t> narrowed_;
};

}  // namespace coppice
