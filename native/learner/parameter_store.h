#pragma once

#include <array>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "kernels/backend.h"

namespace coppice::learner {

// The trainable tensors of a model by name, with their gradients and AdamW's state, in float32 on a device.
class ParameterStore {
 public:
  // Each tensor has one matrix of each kind. They all begin as zeros.
  enum class Kind : uint8_t { kValues, kGradients, kMeans, kSquares };

  struct Tensor {
    std::string name;
    int rows;
    int cols;
  };

  // Borrows the backend. The order of the tensors is that of the sum in the gradient's norm.
  ParameterStore(Backend& backend, std::vector<Tensor> tensors);

  const std::vector<Tensor>& tensors() const { return tensors_; }

  // Dense device memory. Neighbours in tensors() are neighbours in memory.
  Rows at(Kind kind, const std::string& name) const;
  // The host array must have the tensor's size.
  void read(Kind kind, const std::string& name, std::span<float> target) const;
  void write(Kind kind, const std::string& name, std::span<const float> source);

  void zero_gradients();
  // Returns the gradient's norm before clipping, and changes nothing unless that is finite.
  double update(const AdamWStep& step);

 private:
  float* data(Kind kind) const { return static_cast<float*>(arrays_[static_cast<int>(kind)].get()); }
  float* checked_data(Kind kind, const std::string& name, size_t count) const;

  struct Entry {
    size_t index;   // in tensors_
    size_t offset;  // in each array
  };

  Backend& backend_;
  std::vector<Tensor> tensors_;
  std::unordered_map<std::string, Entry> entries_;
  size_t count_ = 0;
  std::array<Buffer, 4> arrays_;  // by Kind
};

}  // namespace coppice::learner
