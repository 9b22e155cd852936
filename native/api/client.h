#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "api/loading.h"
#include "engine/engine.h"

namespace coppice::api {

struct VersionedAdapter {
  std::shared_ptr<const Adapter> adapter;
  int version = 0;
};

// An engine for callers that wait on their own threads, where Node has an event loop. Any thread may call it.
// One counter numbers its weights and its adapters.
class Client {
 public:
  struct Pending {
    RequestId id = 0;
    std::future<Event> result;  // the final event
  };

  Client(Placement placement, const StoredTensors& stored, EngineOptions options);
  ~Client() { close(); }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  const ModelConfig& config() const { return *placement_.config; }

  Pending submit(Request request);
  void abort(RequestId id);

  // Returns the new version once it serves. `before_swap` may throw, which leaves the old one serving.
  int update(const WeightUpdate& update, InFlight in_flight, const std::function<void()>& before_swap);
  VersionedAdapter load_adapter(const WeightSources& stacked);

  // Aborts the requests in flight, waits for their events, and frees the weights and the cache.
  // Later calls throw CLOSED.
  void close();

 private:
  void deliver(Event event);
  void require_open() const;
  std::shared_ptr<const Weights> weights();

  const Placement placement_;

  std::mutex change_mutex_;  // so that a partial update builds on the last, and versions rise
  int latest_version_ = 0;

  std::mutex mutex_;  // for all below
  std::condition_variable drained_;
  std::unordered_map<RequestId, std::promise<Event>> promises_;
  RequestId next_id_ = 1;
  bool is_closed_ = false;
  std::unique_ptr<Engine> engine_;
};

}  // namespace coppice::api
