#include "model/weight_loader.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/error.h"

namespace coppice {
namespace {

constexpr size_t kSlabBytes = size_t{1} << 20;
constexpr size_t kAlignment = 256;

using Parts = std::vector<TensorSource>;

std::string shape_text(int rows, int cols) { return std::to_string(rows) + " x " + std::to_string(cols); }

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

// NaN and infinity have every bit of the exponent set. It has no early exit, so that it vectorizes.
template <class Bits>
bool has_full_exponent(const Matrix& values, Bits exponent) {
  const auto* const bytes = static_cast<const std::byte*>(values.data);
  const size_t count = static_cast<size_t>(values.rows) * values.cols;
  Bits found = 0;
  for (size_t i = 0; i < count; ++i) {
    Bits bits;
    std::memcpy(&bits, bytes + i * sizeof(Bits), sizeof(Bits));
    found |= static_cast<Bits>((bits & exponent) == exponent);
  }
  return found != 0;
}

bool is_finite(const Matrix& values) {
  if (values.dtype == DType::kF32) return !has_full_exponent<uint32_t>(values, 0x7f800000);
  return !has_full_exponent<uint16_t>(values, values.dtype == DType::kBf16 ? 0x7f80 : 0x7c00);
}

Error mismatch(const Parts& parts, const std::string& expected) {
  std::string got;
  for (const TensorSource& part : parts) got += " " + part.name + " " + shape_text(part.rows, part.cols);
  return {"INVALID_MODEL", "expected " + expected + ", got" + got};
}

}  // namespace

const float* WeightLoader::vector(const std::string& name, int size, float offset) {
  const Parts& parts = find(name);
  int64_t total = 0;
  for (const TensorSource& part : parts) total += int64_t{part.rows} * part.cols;
  if (total != size) throw mismatch(parts, std::to_string(size) + " values");

  auto* const data = static_cast<float*>(reserve(size * sizeof(float)));
  if (!data) return nullptr;
  float* next = data;
  for (const TensorSource& part : parts) {
    const size_t count = static_cast<size_t>(part.rows) * part.cols;
    if (part.read) {
      check_values(part, widen(read_rows(part, 0, part.rows)));
      if (offset != 0) std::ranges::for_each(widened_, [&](float& value) { value += offset; });
    } else {
      widened_.resize(count);
      backend_.download(static_cast<const float*>(current(name).data) + (next - data),
                        std::as_writable_bytes(std::span(widened_)));
    }
    backend_.upload(std::as_bytes(std::span(widened_)), next);
    next += count;
  }
  by_name_[name] = {data, DType::kF32, 1, size};
  return data;
}

PackedWeight WeightLoader::matrix(const std::string& name, int rows, int cols, Precision precision) {
  const bool is_int8 = precision == Precision::kInt8;
  const Parts& parts = find(name);
  const auto dtype_of = [&](const TensorSource& part) {
    return part.read ? options_.matrix_dtype.value_or(part.dtype) : current(name).dtype;
  };
  DType dtype = dtype_of(parts.front());
  int64_t total_rows = 0;
  bool right_cols = true;
  for (const TensorSource& part : parts) {
    total_rows += part.rows;
    right_cols &= part.cols == cols;
    if (dtype_of(part) != dtype) dtype = DType::kF32;
  }
  if (total_rows != rows || !right_cols) throw mismatch(parts, shape_text(rows, cols));
  if (precision == Precision::kBf16) dtype = DType::kBf16;

  const size_t bytes =
      is_int8 ? backend_.quantized_bytes(rows, cols) : backend_.packed_bytes(dtype, rows, cols);
  const PackedWeight weight{reserve(bytes), dtype, rows, cols, precision};
  if (!weight.data) return weight;
  int first_row = 0;
  for (const TensorSource& part : parts) {
    const int slab_rows =
        part.transposed ? part.rows : round_up(static_cast<int>(kSlabBytes / size_of(dtype) / cols) + 1, 64);
    for (int row = 0; row < part.rows; row += slab_rows) {
      const int count = std::min(slab_rows, part.rows - row);
      const Matrix slab =
          part.read ? read_rows(part, row, count) : read_back(current(name), first_row + row, count);
      Matrix rounded = convert(slab, dtype_of(part));
      if (precision == Precision::kBf16) rounded = convert(rounded, dtype);
      if (part.read) check_values(part, rounded);
      if (is_int8) {
        backend_.quantize(rounded, first_row + row, weight);
      } else {
        backend_.pack(convert(rounded, dtype), first_row + row, weight);
      }
    }
    first_row += part.rows;
  }
  // A tied head's rounded copy comes second, and must not take the embedding's place.
  if (!is_int8) by_name_.try_emplace(name, weight);
  return weight;
}

const Parts& WeightLoader::find(const std::string& name) const {
  const auto found = sources_.find(name);
  if (found == sources_.end() || found->second.empty()) throw Error("INVALID_MODEL", "no tensor for " + name);
  return found->second;
}

const PackedWeight& WeightLoader::current(const std::string& name) const {
  if (!options_.current || !options_.current->contains(name))
    throw Error("INVALID_MODEL", "no values for " + name);
  return options_.current->at(name);
}

void WeightLoader::check_values(const TensorSource& part, const Matrix& values) const {
  if (!options_.requires_finite || is_finite(values)) return;
  const bool is_rounded = values.dtype != part.dtype && values.dtype != DType::kF32;
  const std::string dtype = values.dtype == DType::kBf16 ? "bf16" : "f16";
  throw Error("INVALID_MODEL", "tensor " + part.name + " holds NaN or infinity" +
                                   (is_rounded ? ", or a value too large for " + dtype : ""));
}

// A transposed tensor is read whole.
Matrix WeightLoader::read_rows(const TensorSource& part, int first, int count) {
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
Matrix WeightLoader::read_back(const PackedWeight& weight, int first, int count) {
  std::vector<int> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  widened_.resize(static_cast<size_t>(count) * weight.cols);
  const Buffer device_ids = backend_.allocate(ids.size() * sizeof(int));
  const Buffer rows = backend_.allocate(widened_.size() * sizeof(float));
  backend_.upload(std::as_bytes(std::span(ids)), device_ids.get());
  backend_.embed(weight, static_cast<const int*>(device_ids.get()), 1,
                 {static_cast<float*>(rows.get()), count, weight.cols, static_cast<size_t>(weight.cols)},
                 Write::kStore);
  backend_.download(rows.get(), std::as_writable_bytes(std::span(widened_)));
  return {widened_.data(), DType::kF32, count, weight.cols};
}

Matrix WeightLoader::convert(const Matrix& values, DType dtype) {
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

Matrix WeightLoader::widen(const Matrix& values) {
  widened_.resize(static_cast<size_t>(values.rows) * values.cols);
  for (size_t i = 0; i < widened_.size(); ++i) widened_[i] = element_at(values.data, values.dtype, i);
  return {widened_.data(), DType::kF32, values.rows, values.cols};
}

void* WeightLoader::reserve(size_t bytes) {
  void* const data = memory_ ? memory_ + used_bytes_ : nullptr;
  used_bytes_ += round_up(bytes, kAlignment);
  return data;
}

}  // namespace coppice
