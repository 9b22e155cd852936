#include "engine/engine.h"

#include <utility>

namespace coppice {

Engine::Engine(std::unique_ptr<StepLoop> loop, Completion on_finished)
    : loop_(std::move(loop)),
      on_finished_(std::move(on_finished)),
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

void Engine::submit(std::unique_ptr<Request> request) {
  const std::lock_guard lock(mutex_);
  submitted_.push_back(std::move(request));
  wakeup_.notify_one();
}

void Engine::abort(uint64_t id) {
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
    auto finished = loop_->take_finished();
    if (finished.empty()) {
      loop_->step();
      finished = loop_->take_finished();
    }
    {
      const std::lock_guard lock(mutex_);
      stats_ = loop_->stats();
      weights_ = loop_->weights();
    }
    for (auto& request : finished) on_finished_(std::move(request));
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
  for (auto& request : submitted) loop_->submit(std::move(request));
  for (const uint64_t id : aborted) loop_->abort(id);
  return true;
}

}  // namespace coppice
