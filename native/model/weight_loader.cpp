#include "model/weight_loader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "core/thread_pool.h"

namespace coppice {
namespace {

constexpr size_t kSlabBytes = size_t{1} << 20;
constexpr size_t kAlignment = 256;

using Parts = std::vector<TensorSource>;

std::string shape_text(int rows, int cols) { return std::to_string(rows) + " x " + std::to_string(cols); }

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
    std::vector<float> values(count);
    if (part.read) {
      Slab slab;
      const Matrix wide = slab.convert(slab.read(part, 0, part.rows), DType::kF32);
      check_values(part, wide);
      std::copy_n(static_cast<const float*>(wide.data), count, values.begin());
      if (offset != 0) std::ranges::for_each(values, [&](float& value) { value += offset; });
    } else {
      backend_.download(static_cast<const float*>(current(name).data) + (next - data),
                        std::as_writable_bytes(std::span(values)));
    }
    backend_.upload(std::as_bytes(std::span(values)), next);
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
    load_rows(name, part, dtype_of(part), first_row, weight);
    first_row += part.rows;
  }
  // A tied head's rounded copy comes second, and must not take the embedding's place.
  if (!is_int8) by_name_.try_emplace(name, weight);
  return weight;
}

// Threads take whole slabs, since reading, checking and faulting in the pages cost more than packing.
void WeightLoader::load_rows(const std::string& name, const TensorSource& part, DType rounded_to,
                             int first_row, const PackedWeight& weight) {
  const int slab_rows =
      part.transposed ? std::max(part.rows, 1)
                      : round_up(static_cast<int>(kSlabBytes / size_of(weight.dtype) / weight.cols) + 1, 64);
  const auto load_slab = [&](int index) {
    const int row = index * slab_rows;
    const int count = std::min(slab_rows, part.rows - row);
    Slab slab = take_slab();
    Matrix rows = part.read ? slab.read(part, row, count)
                            : slab.read_back(backend_, current(name), first_row + row, count);
    rows = slab.convert(rows, rounded_to);
    if (weight.precision == Precision::kBf16) rows = slab.convert(rows, weight.dtype);
    if (part.read) check_values(part, rows);
    if (weight.precision == Precision::kInt8) {
      backend_.quantize(rows, first_row + row, weight);
    } else {
      backend_.pack(slab.convert(rows, weight.dtype), first_row + row, weight);
    }
    put_back(std::move(slab));
  };
  parallel_for(ceil_div(part.rows, slab_rows), backend_.limits().loading_threads, load_slab);
}

Slab WeightLoader::take_slab() {
  const std::lock_guard lock(slabs_mutex_);
  if (idle_slabs_.empty()) return {};
  Slab slab = std::move(idle_slabs_.back());
  idle_slabs_.pop_back();
  return slab;
}

void WeightLoader::put_back(Slab slab) {
  const std::lock_guard lock(slabs_mutex_);
  idle_slabs_.push_back(std::move(slab));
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

void* WeightLoader::reserve(size_t bytes) {
  void* const data = memory_ ? memory_ + used_bytes_ : nullptr;
  used_bytes_ += round_up(bytes, kAlignment);
  return data;
}

}  // namespace coppice
