#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "engine/step_loop.h"

namespace coppice {

// Runs a StepLoop on a thread of its own, which sleeps when there is no work. Any thread may call it.
class Engine {
 public:
  // Called on the engine's thread, after stats() has come to include what the event reports.
  using Listener = std::function<void(Event)>;

  Engine(std::unique_ptr<StepLoop> loop, Listener on_event);
  // Waits for the current step. Unfinished requests are dropped without an event.
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  void submit(RequestId id, Request request);  // with an id that no other live request has
  void abort(RequestId id);
  EngineStats stats() const;
  std::shared_ptr<const Weights> weights() const;  // as of the last event

 private:
  void run();
  bool receive();

  std::unique_ptr<StepLoop> loop_;  // the engine's thread alone touches it
  Listener on_event_;

  mutable std::mutex mutex_;
  std::condition_variable wakeup_;
  std::vector<std::pair<RequestId, Request>> submitted_;
  std::vector<RequestId> aborted_;
  bool stopping_ = false;
  EngineStats stats_;
  std::shared_ptr<const Weights> weights_;

  std::thread thread_;
};

}  // namespace coppice
