// The memory that layers compute in. Layers declare what they need when they are built, and a pass allocates
// it all up front.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace coppice {

// Zeroed float32 rows on a device.
class DeviceRows {
 public:
  DeviceRows(Backend& backend, int rows, int cols)
      : memory_(backend.allocate(sizeof(float) * rows * padded_stride(cols))), cols_(cols) {}

  Rows first(int rows) const {
    return {static_cast<float*>(memory_.get()), rows, cols_, padded_stride(cols_)};
  }

 private:
  Buffer memory_;
  int cols_;
};

// Token ids, positions or row numbers on a device.
class DeviceIndices {
 public:
  DeviceIndices(Backend& backend, int capacity)
      : backend_(backend), memory_(backend.allocate(sizeof(int) * capacity)) {}

  void upload(std::span<const int> values) { backend_.upload(std::as_bytes(values), memory_.get()); }
  const int* data() const { return static_cast<const int*>(memory_.get()); }

 private:
  Backend& backend_;
  Buffer memory_;
};

// A matrix with a row for each token of a pass.
struct BufferId {
  int index = 0;
  int cols = 0;
};

// Layers that ask for the same name share one buffer.
class BufferPlan {
 public:
  BufferId add(const std::string& name, int cols);
  const std::vector<int>& widths() const { return widths_; }

 private:
  std::vector<std::string> names_;
  std::vector<int> widths_;
};

// The buffers of a BufferPlan.
class Workspace {
 public:
  Workspace(Backend& backend, const BufferPlan& plan, int max_rows);

  Rows at(BufferId id, int rows) const {
    return {static_cast<float*>(buffers_[id.index].get()), rows, id.cols, padded_stride(id.cols)};
  }

 private:
  std::vector<Buffer> buffers_;
};

// A matrix that the forward pass saves for the backward pass.
struct ActivationId {
  size_t offset = 0;  // the sum of the strides of those before it
  int cols = 0;
};

// A view of the saved activations of one micro-batch: `rows * MemoryPlan::saved_row_floats` device floats.
struct SavedActivations {
  float* data;
  int rows;

  Rows at(ActivationId id) const { return {data + id.offset * rows, rows, id.cols, padded_stride(id.cols)}; }
};

// What the layers of a model have declared.
struct MemoryPlan {
  BufferPlan forward;
  BufferPlan backward;
  size_t saved_row_floats = 0;

  ActivationId save(int cols);
};

}  // namespace coppice
