#include "engine/gate.h"

#include <algorithm>

namespace coppice {

void Gate::add_work(std::unique_ptr<Request> request) {
  held_sequences_ += request->unfinished;
  held_.push_back(std::move(request));
}

std::unique_ptr<Request> Gate::take_work() {
  if (held_.empty() || paused_ || !controls_.empty()) return nullptr;
  return withdraw(held_.front()->id);
}

std::unique_ptr<Request> Gate::take_control() {
  auto control = withdraw(controls_.front()->id);
  if (control->kind != Request::Kind::kUpdate) paused_ = control->kind == Request::Kind::kPause;
  return control;
}

std::unique_ptr<Request> Gate::withdraw(uint64_t id) {
  for (auto* queue : {&controls_, &held_}) {
    const auto found = std::ranges::find(*queue, id, &Request::id);
    if (found == queue->end()) continue;
    auto request = std::move(*found);
    queue->erase(found);
    held_sequences_ -= request->unfinished;
    return request;
  }
  return nullptr;
}

}  // namespace coppice
