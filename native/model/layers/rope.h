#pragma once

#include <span>
#include <vector>

#include "model/layers/builder.h"
#include "model/layers/pass.h"

namespace coppice {

// A head's [cos | sin] at each position so far, in host memory. They are too slow to compute in every step.
class RotationCache {
 public:
  // Those of `positions`, in their order and `stride` floats apart. Valid until the next call.
  std::span<const float> gather(const std::vector<float>& frequencies, std::span<const int> positions,
                                size_t stride);

 private:
  void extend(int positions);

  std::vector<float> frequencies_;
  std::vector<float> by_position_;
  std::vector<float> gathered_;
};

// One table of rotary position embeddings, shared by the attention layers that name it.
class Rope {
 public:
  Rope(const LayerBuilder& builder, int table);

  // Once a pass, before forward().
  void set_positions(const ForwardPass& pass, std::span<const int> positions, RotationCache& cache) const;

  // Both are in place.
  void forward(const ForwardPass& pass, const Rows& heads) const;
  void backward(const BackwardPass& pass, const Rows& gradient) const;

 private:
  std::vector<float> frequencies_;
  BufferId rotations_;  // [cos | sin]; no other layer asks for its name, so it lasts through the pass
  ActivationId saved_rotations_;
};

}  // namespace coppice
