#include "engine/engine.h"

#include <optional>
#include <unordered_map>
#include <utility>

#include "binding/async.h"
#include "binding/engine_values.h"
#include "binding/exports.h"
#include "binding/model.h"
#include "binding/staging.h"
#include "binding/values.h"

namespace coppice::binding {
namespace {

// An engine and the promises that it owes. Only JavaScript's thread touches it. It is shared between the
// JavaScript object and the channel from the engine's thread, which Node tears down in either order.
struct Connection {
  std::unique_ptr<Engine> engine;
  Napi::ThreadSafeFunction channel;
  std::unordered_map<RequestId, Napi::Promise::Deferred> promises;
  RequestId next_id = 1;

  void deliver(Napi::Env env, const Napi::Function& on_progress, const Event& event) {
    if (!event.is_final()) {
      on_progress({Napi::Number::New(env, static_cast<double>(event.id)), to_js(env, event)});
      return;
    }
    const Napi::Promise::Deferred promise = promises.extract(event.id).mapped();
    if (promises.empty() && engine) channel.Unref(env);  // An idle engine lets the process exit.
    if (std::holds_alternative<Error>(event.body)) {
      promise.Reject(to_js(env, event));
    } else {
      promise.Resolve(to_js(env, event));
    }
  }

  void close() {
    if (!engine) return;
    engine.reset();
    channel.Release();
  }
};

class EngineObject : public Napi::ObjectWrap<EngineObject> {
 public:
  using ObjectWrap::ObjectWrap;
  ~EngineObject() override { connection_->close(); }

  static Napi::Object create(Napi::Env env, std::unique_ptr<StepLoop> loop,
                             const Napi::Function& on_progress) {
    const Napi::Object object = DefineClass(env, "NativeEngine",
                                            {
                                                InstanceMethod<&EngineObject::submit>("submit"),
                                                InstanceMethod<&EngineObject::stage>("stage"),
                                                InstanceMethod<&EngineObject::weights>("weights"),
                                                InstanceMethod<&EngineObject::abort>("abort"),
                                                InstanceMethod<&EngineObject::stats>("stats"),
                                                InstanceMethod<&EngineObject::close>("close"),
                                            })
                                    .New({});
    Unwrap(object)->start(env, std::move(loop), on_progress);
    return object;
  }

 private:
  void start(Napi::Env env, std::unique_ptr<StepLoop> loop, const Napi::Function& on_progress) {
    // When a worker ends, the channel goes first, and the engine's thread must not outlive it.
    const auto stop_engine = [connection = connection_](Napi::Env) { connection->engine.reset(); };
    connection_->channel =
        Napi::ThreadSafeFunction::New(env, on_progress, "coppice.Engine", 0, 1, stop_engine);
    connection_->channel.Unref(env);
    const auto forward = [connection = connection_.get(), open = true](Event event) mutable {
      const auto deliver = [connection, shared = std::make_shared<Event>(std::move(event))](
                               Napi::Env main, Napi::Function listener) {
        connection->deliver(main, listener, *shared);
      };
      open = open && connection->channel.NonBlockingCall(deliver) == napi_ok;
    };
    connection_->engine = std::make_unique<Engine>(std::move(loop), forward);
  }

  Engine& engine() const {
    if (!connection_->engine) throw Error("CLOSED", "the engine is closed");
    return *connection_->engine;
  }

  Napi::Value submit(const Napi::CallbackInfo& info) {
    const Napi::Env env = info.Env();
    return guarded(env, [&] {
      const RequestId id = connection_->next_id++;
      engine().submit(id, request_from(as<Napi::Object>(info[0])));
      if (connection_->promises.empty()) connection_->channel.Ref(env);
      const Napi::Promise promise = connection_->promises.emplace(id, env).first->second.Promise();
      // The pending promise is a root, so through this the engine is not collected in mid-request.
      promise.Set("engine", info.This());
      promise.Set("id", static_cast<double>(id));
      return promise;
    });
  }

  Napi::Value stage(const Napi::CallbackInfo& info) {
    return guarded(info.Env(), [&] { return start_staging(as<Napi::Object>(info[0]), engine().weights()); });
  }

  Napi::Value weights(const Napi::CallbackInfo& info) {
    return guarded(info.Env(), [&] { return to_js(info.Env(), Staged{engine().weights(), nullptr}); });
  }

  void abort(const Napi::CallbackInfo& info) {
    if (connection_->engine) connection_->engine->abort(as<Napi::Number>(info[0]).Int64Value());
  }

  Napi::Value stats(const Napi::CallbackInfo& info) {
    return guarded(info.Env(), [&] { return to_js(info.Env(), engine().stats()); });
  }

  void close(const Napi::CallbackInfo& /*info*/) { connection_->close(); }

  std::shared_ptr<Connection> connection_ = std::make_shared<Connection>();
};

Napi::Value load_engine(const Napi::Object& arguments) {
  auto load = [placement = placement_from(arguments), stored = tensors_from(arguments),
               options = options_from(arguments)]() mutable {
    return api::load_model(placement, stored, std::move(options));
  };
  const auto start = [](const Napi::Object& given, std::unique_ptr<StepLoop> loop) {
    return EngineObject::create(given.Env(), std::move(loop), as<Napi::Function>(given.Get("onProgress")));
  };
  return run_async(arguments, "coppice.load", std::move(load), start);
}

}  // namespace

void export_engine(Napi::Object exports) {
  export_function(exports, "loadEngine", load_engine);
  export_function(exports, "discardStaged", discard_staged);
}

}  // namespace coppice::binding
