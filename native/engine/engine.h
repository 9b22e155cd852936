#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/step_loop.h"

namespace coppice {

// Runs a StepLoop on a thread of its own, which sleeps when there is no work. Any thread may call it.
class Engine {
 public:
  // Called on the engine's thread, once for each request, after stats() has come to include it.
  using Completion = std::function<void(std::unique_ptr<Request>)>;

  Engine(std::unique_ptr<StepLoop> loop, Completion on_finished);
  // Waits for the current step. Unfinished requests are dropped without a call.
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  void submit(std::unique_ptr<Request> request);  // with an id that no other live request has
  void abort(uint64_t id);
  EngineStats stats() const;
  std::shared_ptr<const Weights> weights() const;  // as of the last request that was handed back

 private:
  void run();
  bool receive();

  std::unique_ptr<StepLoop> loop_;  // the engine's thread alone touches it
  Completion on_finished_;

  mutable std::mutex mutex_;
  std::condition_variable wakeup_;
  std::vector<std::unique_ptr<Request>> submitted_;
  std::vector<uint64_t> aborted_;
  bool stopping_ = false;
  EngineStats stats_;
  std::shared_ptr<const Weights> weights_;

  std::thread thread_;
};

}  // namespace coppice
