#pragma once

#include <deque>
#include <memory>
#include <variant>

#include "engine/sequence.h"

namespace coppice {

// A request that changes the engine's state.
struct Control {
  RequestId id;
  std::variant<UpdateRequest, PauseRequest, ResumeRequest, StepRequest> request;

  InFlight in_flight() const;
};

// Orders work against controls. Those take effect one by one, and work that comes while one is pending, or
// during a pause, is held until afterwards.
class RequestQueue {
 public:
  void add_work(std::unique_ptr<SequenceGroup> group);
  void add_control(Control control) { controls_.push_back(std::move(control)); }

  // Null unless there is some, and it may start.
  std::unique_ptr<SequenceGroup> take_work();
  Control* next_control() { return controls_.empty() ? nullptr : &controls_.front(); }
  // Null unless it is the next control.
  StepRequest* next_steps();
  // Removes the next control, and pauses or resumes if it asks for that.
  void finish_control();

  // Null, or false, unless the request is here.
  std::unique_ptr<SequenceGroup> withdraw_work(RequestId id);
  bool withdraw_control(RequestId id);

  // Even in a pause, the work that a control waits for goes on.
  bool allows_steps() const { return !paused_ || !controls_.empty(); }
  size_t held_sequences() const { return held_sequences_; }

 private:
  std::deque<std::unique_ptr<SequenceGroup>> held_;
  std::deque<Control> controls_;
  size_t held_sequences_ = 0;
  bool paused_ = false;
};

}  // namespace coppice
