#include "model/layers/rope.h"

#include <cmath>

#include "core/error.h"

namespace coppice {

std::span<const float> RotationCache::gather(const std::vector<float>& frequencies,
                                             std::span<const int> positions, size_t stride) {
  if (frequencies != frequencies_) {
    frequencies_ = frequencies;
    by_position_.clear();
  }
  const size_t width = 2 * frequencies_.size();
  gathered_.clear();
  for (const int position : positions) {
    if (position * width >= by_position_.size()) extend(position + 1);
    const float* row = &by_position_[position * width];
    gathered_.insert(gathered_.end(), row, row + width);
    gathered_.resize(gathered_.size() + stride - width);
  }
  return gathered_;
}

void RotationCache::extend(int positions) {
  const size_t half = frequencies_.size();
  const int first = static_cast<int>(by_position_.size() / (2 * half));
  by_position_.resize(2 * half * positions);
  for (int position = first; position < positions; ++position) {
    float* row = &by_position_[2 * half * position];
    for (size_t i = 0; i < half; ++i) {
      // Rounded to float32 first, as trainers do: far into a context that moves the angle noticeably.
      const double angle = static_cast<float>(position) * frequencies_[i];
      row[i] = static_cast<float>(std::cos(angle));
      row[half + i] = static_cast<float>(std::sin(angle));
    }
  }
}

Rope::Rope(const LayerBuilder& builder, int table) : frequencies_(builder.spec.rope_tables[table]) {
  const int head_dim = builder.spec.kv_shape().head_dim;
  if (2 * std::ssize(frequencies_) != head_dim) throw Error("INVALID_MODEL", "RoPE must rotate whole heads");
  rotations_ = builder.memory.forward.add("rotations " + std::to_string(table), head_dim);
  saved_rotations_ = builder.memory.save(head_dim);
}

void Rope::set_positions(const ForwardPass& pass, std::span<const int> positions,
                         RotationCache& cache) const {
  const Rows rotations = pass.buffers.at(rotations_, static_cast<int>(positions.size()));
  pass.backend.upload(std::as_bytes(cache.gather(frequencies_, positions, rotations.stride)), rotations.data);
  pass.save(saved_rotations_, rotations);
}

void Rope::forward(const ForwardPass& pass, const Rows& heads) const {
  pass.backend.rope(heads, pass.buffers.at(rotations_, heads.rows));
}

void Rope::backward(const BackwardPass& pass, const Rows& gradient) const {
  pass.training.rope_backward(gradient, pass.saved.at(saved_rotations_));
}

}  // namespace coppice
