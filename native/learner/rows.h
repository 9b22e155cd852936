#pragma once

#include "core/memory.h"
#include "core/views.h"

namespace coppice::learner {

// Zeroed activations in host memory.
class OwnedRows {
 public:
  OwnedRows(int rows, int cols)
      : memory_(allocate_host(sizeof(float) * rows * padded_stride(cols))), cols_(cols) {}

  Rows first(int rows) const {
    return {static_cast<float*>(memory_.get()), rows, cols_, padded_stride(cols_)};
  }

 private:
  Buffer memory_;
  int cols_;
};

}  // namespace coppice::learner
