#include "learner/learner.h"

#include <memory>
#include <optional>
#include <utility>

#include "binding/async.h"
#include "binding/exports.h"
#include "binding/loss_program.h"
#include "binding/staging.h"
#include "binding/values.h"

namespace coppice::binding {
namespace {

using namespace learner;

void require(bool holds, const char* what) {
  if (!holds) throw Error("INVALID_ARGUMENT", std::string(what) + ": does not fit the model");
}

std::vector<TrainedModule> trained_modules_from(const Napi::Object& arguments) {
  std::vector<TrainedModule> modules;
  for_each_at(arguments, "modules", [&](const Napi::Value& value) {
    const auto module = as<Napi::Object>(value);
    modules.push_back({string_at(module, "down"), string_at(module, "up"), string_at(module, "linear"),
                       int_at(module, "firstRow"), int_at(module, "rows"), int_at(module, "cols"),
                       int_at(module, "rank"), number_at(module, "scale")});
  });
  return modules;
}

// What JavaScript knows as a `store`. It makes no call on it while a pass is using it.
struct Store {
  explicit Store(const Napi::Object& arguments)
      : backend(backend_for(arguments)), parameters(*backend, trained_modules_from(arguments)) {}

  std::unique_ptr<Backend> backend;
  LoraParameters parameters;
};

// JavaScript empties it rather than wait for the collector.
using StoreHandle = std::shared_ptr<Store>;

StoreHandle& handle_from(const Napi::Object& arguments) {
  return *as<Napi::External<StoreHandle>>(arguments.Get("store")).Data();
}

const StoreHandle& store_from(const Napi::Object& arguments) {
  if (!handle_from(arguments)) throw Error("CLOSED", "the learner is closed");
  return handle_from(arguments);
}

ParameterStore::Kind parameter_kind_from(const Napi::Object& arguments) {
  using enum ParameterStore::Kind;
  const std::string kind = string_at(arguments, "kind");
  if (kind == "values") return kValues;
  if (kind == "gradients") return kGradients;
  return kind == "means" ? kMeans : kSquares;
}

Napi::Value create_store(const Napi::Object& arguments) {
  const auto destroy = [](Napi::Env, StoreHandle* handle) { delete handle; };
  return Napi::External<StoreHandle>::New(arguments.Env(),
                                          new StoreHandle(std::make_shared<Store>(arguments)), destroy);
}

// Copies, as { name: { data, shape } } in the store's order.
Napi::Value read_store(const Napi::Object& arguments) {
  const Napi::Env env = arguments.Env();
  const ParameterStore& store = store_from(arguments)->parameters.store();
  const ParameterStore::Kind kind = parameter_kind_from(arguments);
  Napi::Object result = Napi::Object::New(env);
  for (const auto& [name, rows, cols] : store.tensors()) {
    auto data = Napi::Float32Array::New(env, static_cast<size_t>(rows) * cols);
    store.read(kind, name, {data.Data(), data.ElementLength()});
    Napi::Array shape = Napi::Array::New(env);
    shape.Set(0U, rows);
    shape.Set(1U, cols);
    Napi::Object tensor = Napi::Object::New(env);
    tensor.Set("data", data);
    tensor.Set("shape", shape);
    result.Set(name, tensor);
  }
  return result;
}

Napi::Value write_store(const Napi::Object& arguments) {
  store_from(arguments)->parameters.store().write(
      parameter_kind_from(arguments), string_at(arguments, "name"), span_at<float>(arguments, "data"));
  return arguments.Env().Undefined();
}

Napi::Value update_store(const Napi::Object& arguments) {
  const AdamWStep step{number_at(arguments, "learningRate"),
                       number_at(arguments, "beta1"),
                       number_at(arguments, "beta2"),
                       number_at(arguments, "epsilon"),
                       number_at(arguments, "weightDecay"),
                       number_at(arguments, "maxGradientNorm"),
                       int_at(arguments, "step")};
  return Napi::Number::New(arguments.Env(), store_from(arguments)->parameters.store().update(step));
}

Napi::Value close_store(const Napi::Object& arguments) {
  handle_from(arguments).reset();
  return arguments.Env().Undefined();
}

std::vector<std::span<const int>> sequences_from(const Napi::Object& arguments) {
  std::vector<std::span<const int>> sequences;
  for_each_at(arguments, "sequences",
              [&](const Napi::Value& ids) { sequences.emplace_back(span_of<int32_t>(ids, "sequences")); });
  return sequences;
}

HeadOptions head_options_from(const Napi::Object& arguments, const ModelSpec& spec,
                              const LossProgram& program) {
  const int tokens = program.packing().row_count;
  HeadOptions options{
      span_at<float>(arguments, "temperatures", tokens), bool_at(arguments, "wantsMean"), std::nullopt,
      optional_span_at<float>(arguments, "hiddenOut", static_cast<size_t>(tokens) * spec.hidden_size)};
  if (!has(arguments, "teacher")) return options;
  const Napi::Object given = object_at(arguments, "teacher");
  const Teacher teacher{matrix_at(given, "rows"), bool_at(given, "isHidden"),
                        has(given, "contrast") ? matrix_at(given, "contrast") : Matrix{},
                        program.bound().divergence()};
  require(teacher.rows.rows == tokens &&
              teacher.rows.cols == (teacher.is_hidden ? spec.hidden_size : spec.vocab_size) &&
              (!teacher.is_hidden || teacher.rows.dtype == DType::kF32),
          "teacher");
  require(
      !teacher.contrast.data || (teacher.contrast.rows == tokens && teacher.contrast.cols == spec.vocab_size),
      "contrast");
  options.teacher = teacher;
  return options;
}

// Scores a batch, and with a `store` leaves the gradient of its program there. It borrows the arrays among
// its arguments, which must stay as they are until it has run.
class LearnerPass {
 public:
  explicit LearnerPass(const Napi::Object& arguments)
      : weights_(staged_at(arguments, "weights").weights),
        adapter_(has(arguments, "adapter") ? staged_at(arguments, "adapter").adapter : nullptr),
        backend_(backend_for(arguments)),
        sequences_(sequences_from(arguments)),
        program_(object_at(arguments, "program"), true),
        inputs_{*backend_,
                *weights_,
                adapter_.get(),
                sequences_,
                program_.packing(),
                head_options_from(arguments, weights_->spec, program_),
                static_cast<size_t>(number_at(arguments, "activationBytes")),
                [flag = span_at<int32_t>(arguments, "cancelled", 1).data()] {
                  return __atomic_load_n(flag, __ATOMIC_RELAXED) != 0;
                }},
        learner_(inputs_, program_.offsets()) {
    if (!has(arguments, "store")) return;
    store_ = store_from(arguments);
    if (!has(arguments, "sampledLogprobs")) return;
    const auto logprobs = span_at<float>(arguments, "sampledLogprobs", program_.packing().row_count);
    const auto entropy = span_at<float>(arguments, "sampledEntropy", program_.packing().row_count);
    for (const int offset : program_.packing().rows)
      sampled_.push_back({logprobs[offset], entropy[offset], 0, 0});
  }

  void run() {
    if (!store_) return learner_.score();
    loss_ = &learner_.differentiate(program_.objective(), sampled_, store_->parameters);
  }

  Napi::Value result(const Napi::Object& arguments) const {
    const Napi::Env env = arguments.Env();
    Napi::Object result = loss_ ? program_.report(env, *loss_) : Napi::Object::New(env);
    result.Set("logprobs", unpack(env, program_.packing(), learner_.values(), &loss::RowValues::logprob));
    result.Set("entropy", unpack(env, program_.packing(), learner_.values(), &loss::RowValues::entropy));
    result.Set("meanLogprobs",
               unpack(env, program_.packing(), learner_.values(), &loss::RowValues::mean_logprob));
    const auto [forward, recomputed, backward] = learner_.counts();
    result.Set("forwardTokens", static_cast<double>(forward));
    result.Set("recomputedTokens", static_cast<double>(recomputed));
    result.Set("backwardTokens", static_cast<double>(backward));
    return result;
  }

 private:
  std::shared_ptr<const Weights> weights_;
  std::shared_ptr<const Adapter> adapter_;
  std::unique_ptr<Backend> backend_;
  std::vector<std::span<const int>> sequences_;
  LossProgram program_;
  PassInputs inputs_;
  Learner learner_;
  StoreHandle store_;
  std::vector<loss::RowValues> sampled_;
  const loss::Loss* loss_ = nullptr;
};

Napi::Value learner_pass(const Napi::Object& arguments) {
  if (!staged_at(arguments, "weights").weights) throw Error("INTERNAL", "the weights are gone");
  const auto work = [pass = std::make_shared<LearnerPass>(arguments)] {
    pass->run();
    return pass;
  };
  return run_async(arguments, "coppice.learn", work,
                   [](const Napi::Object& given, const std::shared_ptr<LearnerPass>& pass) {
                     return pass->result(given);
                   });
}

}  // namespace

void export_learner(Napi::Object exports) {
  export_function(exports, "createStore", create_store);
  export_function(exports, "readStore", read_store);
  export_function(exports, "writeStore", write_store);
  export_function(exports, "updateStore", update_store);
  export_function(exports, "closeStore", close_store);
  export_function(exports, "learnerPass", learner_pass);
}

}  // namespace coppice::binding
