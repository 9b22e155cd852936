#include "model/buffers.h"

#include <algorithm>

namespace coppice {

BufferId BufferPlan::add(const std::string& name, int cols) {
  const auto index = std::ranges::find(names_, name) - names_.begin();
  if (index == std::ssize(names_)) {
    names_.push_back(name);
    widths_.push_back(0);
  }
  widths_[index] = std::max(widths_[index], cols);
  return {static_cast<int>(index), cols};
}

Workspace::Workspace(Backend& backend, const BufferPlan& plan, int max_rows) {
  for (const int cols : plan.widths())
    buffers_.push_back(backend.allocate(sizeof(float) * max_rows * padded_stride(cols)));
}

ActivationId MemoryPlan::save(int cols) {
  const ActivationId id{saved_row_floats, cols};
  saved_row_floats += padded_stride(cols);
  return id;
}

}  // namespace coppice
