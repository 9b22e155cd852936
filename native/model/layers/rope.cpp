#include "model/layers/rope.h"

#include <cmath>

#include "core/error.h"

namespace coppice {

Rope::Rope(const LayerBuilder& builder, int table) : frequencies_(builder.spec.rope_tables[table]) {
  const int head_dim = builder.spec.kv_shape().head_dim;
  if (2 * std::ssize(frequencies_) != head_dim) throw Error("INVALID_MODEL", "RoPE must rotate whole heads");
  rotations_ = builder.memory.forward.add("rotations " + std::to_string(table), head_dim);
  saved_rotations_ = builder.memory.save(head_dim);
}

void Rope::set_positions(const ForwardPass& pass, std::span<const int> positions,
                         std::span<float> host) const {
  const size_t half = frequencies_.size();
  float* row = host.data();
  for (const int position : positions) {
    for (size_t i = 0; i < half; ++i) {
      // Rounded to float32 first, as trainers do: far into a context that moves the angle noticeably.
      const double angle = static_cast<float>(position) * frequencies_[i];
      row[i] = static_cast<float>(std::cos(angle));
      row[half + i] = static_cast<float>(std::sin(angle));
    }
    row += 2 * half;
  }
  const Rows rotations = pass.buffers.at(rotations_, static_cast<int>(positions.size()));
  pass.backend.upload(std::as_bytes(std::span(host.data(), row)), rotations.data);
  pass.save(saved_rotations_, rotations);
}

void Rope::forward(const ForwardPass& pass, const Rows& heads) const {
  pass.backend.rope(heads, pass.buffers.at(rotations_, heads.rows));
}

void Rope::backward(const BackwardPass& pass, const Rows& gradient) const {
  pass.training.rope_backward(gradient, pass.saved.at(saved_rotations_));
}

}  // namespace coppice
