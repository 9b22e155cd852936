#pragma once

#include <deque>
#include <memory>

#include "engine/request.h"

namespace coppice {

// Orders work against updates, pauses and resumes. Those take effect one by one, and work that comes while
// one is pending, or during a pause, is held until afterwards.
class Gate {
 public:
  void add_work(std::unique_ptr<Request> request);
  void add_control(std::unique_ptr<Request> request) { controls_.push_back(std::move(request)); }

  // Null unless there is some, and it may start.
  std::unique_ptr<Request> take_work();
  Request* next_control() const { return controls_.empty() ? nullptr : controls_.front().get(); }
  std::unique_ptr<Request> take_control();  // and pauses or resumes, if it is that
  // Null unless the request is here.
  std::unique_ptr<Request> withdraw(uint64_t id);

  // Even in a pause, the work that a control waits for goes on.
  bool allows_steps() const { return !paused_ || !controls_.empty(); }
  size_t held_sequences() const { return held_sequences_; }

 private:
  std::deque<std::unique_ptr<Request>> held_;
  std::deque<std::unique_ptr<Request>> controls_;
  size_t held_sequences_ = 0;
  bool paused_ = false;
};

}  // namespace coppice
