#include "engine/request_queue.h"

#include <algorithm>

namespace coppice {

InFlight Control::in_flight() const {
  if (const auto* update = std::get_if<UpdateRequest>(&request)) return update->in_flight;
  if (const auto* pause = std::get_if<PauseRequest>(&request)) return pause->in_flight;
  return InFlight::kKeep;
}

void RequestQueue::add_work(std::unique_ptr<SequenceGroup> group) {
  held_sequences_ += group->unfinished;
  held_.push_back(std::move(group));
}

std::unique_ptr<SequenceGroup> RequestQueue::take_work() {
  const bool may_start = next_steps() || (!paused_ && controls_.empty());
  return may_start && !held_.empty() ? withdraw_work(held_.front()->id) : nullptr;
}

StepRequest* RequestQueue::next_steps() {
  return controls_.empty() ? nullptr : std::get_if<StepRequest>(&controls_.front().request);
}

void RequestQueue::finish_control() {
  const auto& request = controls_.front().request;
  if (!std::holds_alternative<UpdateRequest>(request))
    paused_ = !std::holds_alternative<ResumeRequest>(request);
  controls_.pop_front();
}

std::unique_ptr<SequenceGroup> RequestQueue::withdraw_work(RequestId id) {
  const auto found = std::ranges::find(held_, id, &SequenceGroup::id);
  if (found == held_.end()) return nullptr;
  auto group = std::move(*found);
  held_.erase(found);
  held_sequences_ -= group->unfinished;
  return group;
}

bool RequestQueue::withdraw_control(RequestId id) {
  return std::erase_if(controls_, [id](const Control& control) { return control.id == id; }) > 0;
}

}  // namespace coppice
