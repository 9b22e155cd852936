#pragma once

#include <array>

#include "model/decoder.h"

namespace coppice::learner {

// The activations of one micro-batch, between its forward and its backward pass.
class Tape final : public Recorder {
 public:
  // Borrows `rows * row_floats()` floats.
  Tape(const ModelSpec& spec, const Weights& weights, float* memory, int rows, int threads);

  size_t row_floats() const;
  void keep(Kept what, int layer, const Rows& rows) override;
  void keep_ending(const Decoder& decoder);

  Rows at(Kept what, int layer) const;
  Rows output() const { return view(0, hidden_size_); }  // the residual stream after the last layer
  Rows inverse_rotations() const { return view(padded_stride(hidden_size_), head_dim_); }

 private:
  static constexpr int kKinds = static_cast<int>(Kept::kMlpHidden) + 1;

  // Each activation is a matrix of its own. `offset` sums the strides of those before it.
  Rows view(size_t offset, int cols) const {
    return {memory_ + offset * rows_, rows_, cols, padded_stride(cols)};
  }
  size_t offset_of(int kind, int layer) const;

  float* memory_;
  int rows_;
  int threads_;
  int hidden_size_;
  int head_dim_;
  int layer_count_;
  std::array<int, kKinds> widths_;
};

void copy_rows(const Rows& source, const Rows& target, int threads);

}  // namespace coppice::learner
