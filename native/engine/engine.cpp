#include "engine/engine.h"

#include <utility>

namespace coppice {

Engine::Engine(std::unique_ptr<StepLoop> loop, Listener on_event)
    : loop_(std::move(loop)),
      on_event_(std::move(on_event)),
      stats_(loop_->stats()),
      weights_(loop_->weights()),
      thread_(&Engine::run, this) {}

Engine::~Engine() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wakeup_.notify_one();
  thread_.join();
}

void Engine::submit(RequestId id, Request request) {
  const std::lock_guard lock(mutex_);
  submitted_.emplace_back(id, std::move(request));
  wakeup_.notify_one();
}

void Engine::abort(RequestId id) {
  const std::lock_guard lock(mutex_);
  aborted_.push_back(id);
  wakeup_.notify_one();
}

EngineStats Engine::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

std::shared_ptr<const Weights> Engine::weights() const {
  const std::lock_guard lock(mutex_);
  return weights_;
}

void Engine::run() {
  while (receive()) {
    auto events = loop_->take_events();
    if (events.empty()) {
      loop_->step();
      events = loop_->take_events();
    }
    {
      const std::lock_guard lock(mutex_);
      stats_ = loop_->stats();
      weights_ = loop_->weights();
    }
    for (Event& event : events) on_event_(std::move(event));
  }
}

// Hands the loop what has arrived, waiting if it has nothing to do. False when it is time to stop.
bool Engine::receive() {
  std::unique_lock lock(mutex_);
  wakeup_.wait(lock,
               [this] { return stopping_ || !submitted_.empty() || !aborted_.empty() || !loop_->idle(); });
  if (stopping_) return false;
  auto submitted = std::exchange(submitted_, {});
  const auto aborted = std::exchange(aborted_, {});
  lock.unlock();
  for (auto& [id, request] : submitted) loop_->submit(id, std::move(request));
  for (const RequestId id : aborted) loop_->abort(id);
  return true;
}

}  // namespace coppice
