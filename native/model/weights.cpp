#include "model/weights.h"

#include <algorithm>
#include <cstring>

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

// Walks a model's parameters twice: without memory, to check shapes and add up sizes, and then to fill it.
class Loader {
 public:
  Loader(Backend& backend, const ModelSpec& spec, const WeightSources& sources, void* memory)
      : backend_(backend), spec_(spec), sources_(sources), memory_(static_cast<std::byte*>(memory)) {}

  Weights load() {
    const int hidden = spec_.hidden_size;
    Weights weights{};
    weights.embedding = matrix("embedding", spec_.vocab_size, hidden);
    if (spec_.rope_frequencies.empty()) weights.positions = matrix("positions", spec_.context_length, hidden);
    for (int layer = 0; layer < spec_.layer_count; ++layer) {
      const std::string prefix = "layers." + std::to_string(layer) + ".";
      const bool head_norms = sources_.contains(prefix + "queryNorm.weight");
      weights.layers.push_back({
          .attention_norm = norm(prefix + "attentionNorm", hidden),
          .qkv = linear(prefix + "qkv", spec_.qkv_size(), hidden),
          .query_norm = head_norms ? norm(prefix + "queryNorm", spec_.head_dim) : Norm{},
          .key_norm = head_norms ? norm(prefix + "keyNorm", spec_.head_dim) : Norm{},
          .attention_out = linear(prefix + "attentionOut", hidden, spec_.query_size()),
          .mlp_norm = norm(prefix + "mlpNorm", hidden),
          .mlp_in = linear(prefix + "mlpIn", spec_.mlp_in_size(), hidden),
          .mlp_out = linear(prefix + "mlpOut", hidden, spec_.mlp_size),
      });
    }
    weights.final_norm = norm("finalNorm", hidden);
    weights.head = sources_.contains("head") ? matrix("head", spec_.vocab_size, hidden) : weights.embedding;
    weights.bytes = used_bytes_;
    return weights;
  }

 private:
  Norm norm(const std::string& name, int width) {
    return {spec_.norm, spec_.norm_epsilon, width, vector(name + ".weight", width), bias(name, width)};
  }

  LinearWeights linear(const std::string& name, int rows, int cols) {
    return {matrix(name + ".weight", rows, cols), bias(name, rows)};
  }

  const float* bias(const std::string& name, int size) {
    return sources_.contains(name + ".bias") ? vector(name + ".bias", size) : nullptr;
  }

  const float* vector(const std::string& name, int size) {
    const Parts& parts = find(name);
    int64_t total = 0;
    for (const TensorSource& part : parts) total += int64_t{part.rows} * part.cols;
    if (total != size) throw mismatch(parts, std::to_string(size) + " values");

    auto* const data = static_cast<float*>(reserve(size * sizeof(float)));
    if (!data) return nullptr;
    float* next = data;
    for (const TensorSource& part : parts) {
      const Matrix values = widen(read_rows(part, 0, part.rows));
      backend_.upload(std::as_bytes(std::span(widened_)), next);
      next += static_cast<size_t>(values.rows) * values.cols;
    }
    return data;
  }

  PackedWeight matrix(const std::string& name, int rows, int cols) {
    const Parts& parts = find(name);
    DType dtype = parts.front().dtype;
    int64_t total_rows = 0;
    bool right_cols = true;
    for (const TensorSource& part : parts) {
      total_rows += part.rows;
      right_cols &= part.cols == cols;
      if (part.dtype != dtype) dtype = DType::kF32;
    }
    if (total_rows != rows || !right_cols) throw mismatch(parts, shape_text(rows, cols));

    const PackedWeight weight{reserve(backend_.packed_bytes(dtype, rows, cols)), dtype, rows, cols};
    if (!weight.data) return weight;
    int first_row = 0;
    for (const TensorSource& part : parts) {
      const int slab_rows = part.transposed
                                ? part.rows
                                : round_up(static_cast<int>(kSlabBytes / size_of(dtype) / cols) + 1, 64);
      for (int row = 0; row < part.rows; row += slab_rows) {
        const Matrix slab = read_rows(part, row, std::min(slab_rows, part.rows - row));
        backend_.pack(slab.dtype == dtype ? slab : widen(slab), first_row + row, weight);
      }
      first_row += part.rows;
    }
    return weight;
  }

  // A transposed tensor is read whole.
  Matrix read_rows(const TensorSource& part, int first, int count) {
    const size_t row_bytes = part.cols * size_of(part.dtype);
    stored_.resize(count * row_bytes);
    part.read(first * row_bytes, stored_);
    if (!part.transposed) return {stored_.data(), part.dtype, count, part.cols};
    upright_.resize(stored_.size());
    const auto turn = part.dtype == DType::kF32 ? transpose<float> : transpose<uint16_t>;
    turn(stored_.data(), part.cols, part.rows, upright_.data());
    return {upright_.data(), part.dtype, count, part.cols};
  }

  Matrix widen(const Matrix& values) {
    widened_.resize(static_cast<size_t>(values.rows) * values.cols);
    for (size_t i = 0; i < widened_.size(); ++i) widened_[i] = element_at(values.data, values.dtype, i);
    return {widened_.data(), DType::kF32, values.rows, values.cols};
  }

  const Parts& find(const std::string& name) const {
    const auto found = sources_.find(name);
    if (found == sources_.end() || found->second.empty())
      throw Error("INVALID_MODEL", "no tensor for " + name);
    return found->second;
  }

  static Error mismatch(const Parts& parts, const std::string& expected) {
    std::string got;
    for (const TensorSource& part : parts) got += " " + part.name + " " + shape_text(part.rows, part.cols);
    return {"INVALID_MODEL", "expected " + expected + ", got" + got};
  }

  void* reserve(size_t bytes) {
    void* const data = memory_ ? memory_ + used_bytes_ : nullptr;
    used_bytes_ += round_up(bytes, kAlignment);
    return data;
  }

  Backend& backend_;
  const ModelSpec& spec_;
  const WeightSources& sources_;
  std::byte* memory_;
  size_t used_bytes_ = 0;
  std::vector<std::byte> stored_;
  std::vector<std::byte> upright_;
  std::vector<float> widened_;
};

}  // namespace

Weights load_weights(Backend& backend, const ModelSpec& spec, const WeightSources& sources) {
  Buffer memory = backend.allocate(Loader(backend, spec, sources, nullptr).load().bytes);
  Weights weights = Loader(backend, spec, sources, memory.get()).load();
  weights.memory = std::move(memory);
  return weights;
}

}  // namespace coppice
