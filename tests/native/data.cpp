#include "data.h"

#include <bit>
#include <cmath>

namespace coppice::test {

int between(Random& random, int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); }

std::vector<float> normals(Random& random, size_t count, float deviation) {
  std::normal_distribution<float> distribution(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = distribution(random);
  return values;
}

namespace {

uint16_t to_f16(float value, double& rounded) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  rounded = value;
  if (!std::isfinite(value)) return sign | (std::isnan(value) ? 0x7e00 : 0x7c00);
  const int exponent = std::max(std::ilogb(value), -14);
  const int units = static_cast<int>(std::ldexp(std::abs(value), 10 - exponent));  // under 1024 if subnormal
  rounded = std::copysign(std::ldexp(units, exponent - 10), value);
  return sign | (((exponent + 14) << 10) + units);
}

}  // namespace

Encoded encode(std::span<const float> values, DType dtype) {
  Encoded encoded{std::vector<std::byte>(values.size() * size_of(dtype)), {values.begin(), values.end()}};
  for (size_t i = 0; i < values.size(); ++i) {
    auto bits = std::bit_cast<uint32_t>(values[i]);
    if (dtype == DType::kBf16) {
      encoded.values[i] = std::bit_cast<float>(bits & 0xffff0000U);
      bits >>= 16;
    } else if (dtype == DType::kF16) {
      bits = to_f16(values[i], encoded.values[i]);
    }
    std::memcpy(&encoded.bytes[i * size_of(dtype)], &bits, size_of(dtype));
  }
  return encoded;
}

}  // namespace coppice::test
