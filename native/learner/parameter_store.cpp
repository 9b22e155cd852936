#include "learner/parameter_store.h"

#include <utility>

#include "core/error.h"

namespace coppice::learner {

ParameterStore::ParameterStore(Backend& backend, std::vector<Tensor> tensors)
    : backend_(backend), tensors_(std::move(tensors)) {
  for (const auto& [name, rows, cols] : tensors_) {
    if (rows < 1 || cols < 1 || !entries_.emplace(name, Entry{entries_.size(), count_}).second)
      throw Error("INVALID_ARGUMENT", "parameter " + name + " is empty or repeated");
    count_ += static_cast<size_t>(rows) * cols;
  }
  for (Buffer& array : arrays_) array = backend.allocate(sizeof(float) * count_);
}

Rows ParameterStore::at(Kind kind, const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) throw Error("INVALID_ARGUMENT", "there is no parameter " + name);
  const Tensor& tensor = tensors_[found->second.index];
  return {data(kind) + found->second.offset, tensor.rows, tensor.cols, static_cast<size_t>(tensor.cols)};
}

float* ParameterStore::checked_data(Kind kind, const std::string& name, size_t count) const {
  const Rows matrix = at(kind, name);
  if (count != matrix.rows * matrix.stride)
    throw Error("INVALID_ARGUMENT", "parameter " + name + " has another size");
  return matrix.data;
}

void ParameterStore::read(Kind kind, const std::string& name, std::span<float> target) const {
  backend_.download(checked_data(kind, name, target.size()), std::as_writable_bytes(target));
}

void ParameterStore::write(Kind kind, const std::string& name, std::span<const float> source) {
  backend_.upload(std::as_bytes(source), checked_data(kind, name, source.size()));
}

void ParameterStore::zero_gradients() {
  for (const Tensor& tensor : tensors_) backend_.training().zero(at(Kind::kGradients, tensor.name));
}

double ParameterStore::update(const AdamWStep& step) {
  return backend_.training().adamw(
      step, {count_, data(Kind::kGradients), data(Kind::kValues), data(Kind::kMeans), data(Kind::kSquares)});
}

}  // namespace coppice::learner
