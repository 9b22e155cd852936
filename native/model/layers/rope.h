#pragma once

#include <span>
#include <vector>

#include "model/layers/builder.h"
#include "model/layers/pass.h"

namespace coppice {

// One table of rotary position embeddings, shared by the attention layers that name it.
class Rope {
 public:
  Rope(const LayerBuilder& builder, int table);

  // Once a pass, before forward(). `host` is scratch for a head's floats at each position.
  void set_positions(const ForwardPass& pass, std::span<const int> positions, std::span<float> host) const;

  // Both are in place.
  void forward(const ForwardPass& pass, const Rows& heads) const;
  void backward(const BackwardPass& pass, const Rows& gradient) const;

 private:
  std::vector<float> frequencies_;
  BufferId rotations_;  // [cos | sin]; no other layer asks for its name, so it lasts through the pass
  ActivationId saved_rotations_;
};

}  // namespace coppice
