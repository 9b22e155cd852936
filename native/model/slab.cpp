#include "model/slab.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace coppice {
namespace {

template <class Element>
void transpose(const std::byte* source, size_t rows, size_t cols, std::byte* target) {
  constexpr size_t kBand = 32;
  for (size_t band = 0; band < rows; band += kBand) {
    for (size_t col = 0; col < cols; ++col) {
      for (size_t row = band; row < std::min(rows, band + kBand); ++row) {
        std::memcpy(target + (col * rows + row) * sizeof(Element),
                    source + (row * cols + col) * sizeof(Element), sizeof(Element));
      }
    }
  }
}

}  // namespace

// A transposed tensor is read whole.
Matrix Slab::read(const TensorSource& part, int first, int count) {
  const size_t row_bytes = part.cols * size_of(part.dtype);
  stored_.resize(count * row_bytes);
  part.read(first * row_bytes, stored_);
  if (!part.transposed) return {stored_.data(), part.dtype, count, part.cols};
  transposed_.resize(stored_.size());
  const auto kernel = part.dtype == DType::kF32 ? transpose<float> : transpose<uint16_t>;
  kernel(stored_.data(), part.cols, part.rows, transposed_.data());
  return {transposed_.data(), part.dtype, count, part.cols};
}

// Only the backend knows the packed layout, so the rows are looked up as in an embedding.
Matrix Slab::read_back(Backend& backend, const PackedWeight& weight, int first, int count) {
  std::vector<int> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  widened_.resize(static_cast<size_t>(count) * weight.cols);
  const Buffer device_ids = backend.allocate(ids.size() * sizeof(int));
  const Buffer rows = backend.allocate(widened_.size() * sizeof(float));
  backend.upload(std::as_bytes(std::span(ids)), device_ids.get());
  backend.embed(weight, static_cast<const int*>(device_ids.get()), 1,
                {static_cast<float*>(rows.get()), count, weight.cols, static_cast<size_t>(weight.cols)},
                Write::kStore);
  backend.download(rows.get(), std::as_writable_bytes(std::span(widened_)));
  return {widened_.data(), DType::kF32, count, weight.cols};
}

Matrix Slab::convert(const Matrix& values, DType dtype) {
  if (values.dtype == dtype) return values;
  const Matrix wide = values.dtype == DType::kF32 ? values : widen(values);
  if (dtype == DType::kF32) return wide;
  const std::span floats(static_cast<const float*>(wide.data), static_cast<size_t>(wide.rows) * wide.cols);
  narrowed_.resize(floats.size());
  if (dtype == DType::kBf16) {
    std::ranges::transform(floats, narrowed_.begin(), [](float value) { return float_to_bf16(value); });
  } else {
    std::ranges::transform(floats, narrowed_.begin(), [](float value) { return float_to_f16(value); });
  }
  return {narrowed_.data(), dtype, wide.rows, wide.cols};
}

Matrix Slab::widen(const Matrix& values) {
  widened_.resize(static_cast<size_t>(values.rows) * values.cols);
  for (size_t i = 0; i < widened_.size(); ++i) widened_[i] = element_at(values.data, values.dtype, i);
  return {widened_.data(), DType::kF32, values.rows, values.cols};
}

}  // namespace coppice
