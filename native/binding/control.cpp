#include "control/control.h"

#include "binding/exports.h"
#include "binding/values.h"

namespace coppice::binding {
namespace {

control::Batch control_batch_from(const Napi::Object& arguments, const control::Task& task) {
  const int count = int_at(arguments, "count");
  if (count < 1) throw Error("INVALID_ARGUMENT", "count: out of range");
  const auto envs = static_cast<size_t>(count);
  const Napi::Object arrays = object_at(arguments, "arrays");
  return {
      .count = count,
      .max_steps = int_at(arguments, "maxSteps"),
      .autoreset = static_cast<control::Autoreset>(int_at(arguments, "autoreset")),
      .seeds = span_at<uint64_t>(arrays, "seeds", envs).data(),
      .actions = span_at<int32_t>(arrays, "actions", envs).data(),  // or floats, which are as wide
      .states = span_at<double>(arrays, "states", envs * task.state_size).data(),
      .draws = span_at<uint64_t>(arrays, "draws", envs).data(),
      .steps = span_at<int32_t>(arrays, "steps", envs).data(),
      .ended = span_at<uint8_t>(arrays, "ended", envs).data(),
      .observations = span_at<float>(arrays, "observations", envs * task.observation_size).data(),
      .final_observations = span_at<float>(arrays, "finalObservations", envs * task.observation_size).data(),
      .rewards = span_at<float>(arrays, "rewards", envs).data(),
      .terminated = span_at<uint8_t>(arrays, "terminated", envs).data(),
      .truncated = span_at<uint8_t>(arrays, "truncated", envs).data(),
  };
}

// Returns run(order, first, end), which keeps the arrays' addresses: to look them up would take as long as
// hundreds of steps. So they must be shared memory, which cannot be detached or moved.
Napi::Value bind_control(const Napi::Object& arguments) {
  const control::Task* task =
      &control::find_task(string_at(arguments, "name"), string_at(arguments, "instructionSet"));
  const auto run = [task, batch = control_batch_from(arguments, *task),
                    threads = threads_for(arguments)](const Napi::CallbackInfo& info) {
    return guarded(info.Env(), [&] {
      const auto order = static_cast<control::Order>(as<Napi::Number>(info[0]).Int32Value());
      const int first = as<Napi::Number>(info[1]).Int32Value();
      const int end = as<Napi::Number>(info[2]).Int32Value();
      if (first < 0 || first > end || end > batch.count) throw Error("INVALID_ARGUMENT", "ids: out of range");
      control::run(*task, batch, order, first, end, threads);
      return info.Env().Undefined();
    });
  };
  const Napi::Function function = Napi::Function::New(arguments.Env(), run, "runControl");
  function.Set("arrays", arguments.Get("arrays"));  // Keeps them alive.
  return function;
}

}  // namespace

void export_control(Napi::Object exports) { export_function(exports, "bindControl", bind_control); }

}  // namespace coppice::binding
