// Inputs for kernels, and their way to a device and back.
#pragma once

#include <cstring>
#include <limits>
#include <random>
#include <span>
#include <vector>

#include "kernels/backend.h"

namespace coppice::test {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr DType kAllDTypes[] = {DType::kF32, DType::kBf16, DType::kF16};

using Random = std::mt19937_64;

int between(Random& random, int low, int high);  // both included
std::vector<float> normals(Random& random, size_t count, float deviation = 1);

// Values rounded towards zero into a dtype, without the code under test.
struct Encoded {
  std::vector<std::byte> bytes;
  std::vector<double> values;
};
Encoded encode(std::span<const float> values, DType dtype);

template <class T>
bool same_bits(const std::vector<T>& a, const std::vector<T>& b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0);
}

template <class T>
class DeviceArray {
 public:
  DeviceArray(Backend& backend, const std::vector<T>& values)
      : backend_(backend), size_(values.size()), buffer_(backend.allocate(size_ * sizeof(T))) {
    backend.upload(std::as_bytes(std::span(values)), buffer_.get());
  }

  T* data() const { return static_cast<T*>(buffer_.get()); }
  Rows rows(int count) const { return {data(), count, static_cast<int>(size_ / count), size_ / count}; }

  std::vector<T> download() const {
    std::vector<T> values(size_);
    backend_.download(buffer_.get(), std::as_writable_bytes(std::span(values)));
    return values;
  }

 private:
  Backend& backend_;
  size_t size_;
  Buffer buffer_;
};

}  // namespace coppice::test
