#pragma once

#include <napi.h>

#include <optional>
#include <type_traits>
#include <utility>

#include "binding/values.h"

namespace coppice::binding {

// Runs `work()` off JavaScript's thread, and returns the promise of `convert(arguments, result)`.
// `arguments`, and so the arrays in it, stay alive until then.
template <class Work, class Convert>
Napi::Promise run_async(const Napi::Object& arguments, const char* name, Work work, Convert convert) {
  struct Worker : Napi::AsyncWorker {
    Worker(const Napi::Object& given, const char* name, Work work, Convert convert)
        : AsyncWorker(given.Env(), name),
          arguments(Napi::Persistent(given)),
          promise(given.Env()),
          work(std::move(work)),
          convert(std::move(convert)) {}

    void Execute() override {
      try {
        if (work) result = (*work)();
      } catch (const std::exception&) {
        error = current_error();
      }
      work.reset();  // It may hold large weights.
    }

    void OnOK() override {
      if (error) return promise.Reject(to_js(Env(), *error).Value());
      promise.Resolve(convert(arguments.Value(), std::move(result)));
    }

    Napi::ObjectReference arguments;
    Napi::Promise::Deferred promise;
    std::optional<Work> work;
    Convert convert;
    std::invoke_result_t<Work&> result;
    std::optional<Error> error;
  };
  auto* worker =
      new Worker(arguments, name, std::move(work), std::move(convert));  // Deletes itself when done.
  worker->Queue();
  return worker->promise.Promise();
}

}  // namespace coppice::binding
