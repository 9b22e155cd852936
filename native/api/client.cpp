#include "api/client.h"

#include <utility>

namespace coppice::api {

Client::Client(Placement placement, const StoredTensors& stored, EngineOptions options)
    : placement_(std::move(placement)),
      engine_(std::make_unique<Engine>(load_model(placement_, stored, std::move(options)),
                                       [this](Event event) { deliver(std::move(event)); })) {}

Client::Pending Client::submit(Request request) {
  const std::lock_guard lock(mutex_);
  require_open();
  const RequestId id = next_id_++;
  Pending pending{id, promises_[id].get_future()};
  try {
    engine_->submit(id, std::move(request));
  } catch (...) {
    promises_.erase(id);  // or close() would wait for it
    throw;
  }
  return pending;
}

void Client::abort(RequestId id) {
  const std::lock_guard lock(mutex_);
  if (promises_.contains(id)) engine_->abort(id);
}

int Client::update(const WeightUpdate& update, InFlight in_flight, const std::function<void()>& before_swap) {
  const std::lock_guard turn(change_mutex_);
  std::shared_ptr<const Weights> staged = stage_weights(placement_, update, *weights());
  before_swap();
  const Event event = submit(UpdateRequest{std::move(staged), ++latest_version_, in_flight}).result.get();
  if (const auto* error = std::get_if<Error>(&event.body)) throw *error;
  return latest_version_;
}

VersionedAdapter Client::load_adapter(const WeightSources& stacked) {
  const std::lock_guard turn(change_mutex_);
  weights();  // throws if it is closed
  return {stage_adapter(placement_, stacked), ++latest_version_};
}

void Client::close() {
  std::unique_ptr<Engine> stopped;  // joins the engine's thread, after the lock is released
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  for (const auto& [id, promise] : promises_) engine_->abort(id);
  drained_.wait(lock, [this] { return promises_.empty(); });
  stopped = std::move(engine_);
}

void Client::deliver(Event event) {
  if (!event.is_final()) return;
  const std::lock_guard lock(mutex_);
  const RequestId id = event.id;
  promises_.extract(id).mapped().set_value(std::move(event));
  if (promises_.empty()) drained_.notify_all();
}

void Client::require_open() const {
  if (is_closed_) throw Error("CLOSED", "the engine is closed");
}

std::shared_ptr<const Weights> Client::weights() {
  const std::lock_guard lock(mutex_);
  require_open();
  return engine_->weights();
}

}  // namespace coppice::api
