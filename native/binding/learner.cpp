#include "learner/learner.h"

#include <memory>
#include <optional>
#include <utility>

#include "binding/engine_values.h"
#include "binding/exports.h"
#include "binding/objective_values.h"
#include "binding/staging.h"
#include "binding/values.h"
#include "learner/adamw.h"

namespace coppice::binding {
namespace {

using namespace learner;

void require(bool holds, const char* what) {
  if (!holds) throw Error("INVALID_ARGUMENT", std::string(what) + ": does not fit the model");
}

std::vector<std::span<const int>> sequences_from(const Napi::Object& arguments) {
  std::vector<std::span<const int>> sequences;
  for_each_at(arguments, "sequences",
              [&](const Napi::Value& ids) { sequences.emplace_back(span_of<int32_t>(ids, "sequences")); });
  return sequences;
}

// In `all`, each layer has the down matrices of its modules, and then their up matrices.
LoraGradients gradients_from(const Napi::Object& arguments, const Adapter& adapter, std::span<float> all) {
  const auto take = [&](size_t count) {
    require(count <= all.size(), "gradients");
    return std::exchange(all, all.subspan(count)).data();
  };
  LoraGradients gradients(adapter.layers.size());
  for_each_at(arguments, "layers", [&](const Napi::Value& value) {
    const auto entry = as<Napi::Object>(value);
    const int part = int_at(entry, "part");
    const LayerAdapter& layer = adapter.layers.at(int_at(entry, "layer"));
    const auto [down, up] = std::array{layer.qkv, layer.attention_out, layer.mlp_in, layer.mlp_out}.at(part);
    LoraLayer& lora = gradients[int_at(entry, "layer")][part];
    lora.down_gradient = take(static_cast<size_t>(down.rows) * down.cols);
    int ranks = 0;
    for_each_at(entry, "modules", [&, outputs = up.rows](const Napi::Value& each) {
      const auto module = as<Napi::Object>(each);
      const int first_row = int_at(module, "firstRow");
      const int rows = int_at(module, "rows");
      const int rank = int_at(module, "rank");
      require(first_row >= 0 && rows > 0 && rank > 0 && first_row + rows <= outputs, "modules");
      lora.modules.push_back(
          {first_row, rows, rank, number_at(module, "scale"), take(static_cast<size_t>(rows) * rank)});
      ranks += rank;
    });
    require(ranks == down.rows, "modules");
  });
  return gradients;
}

HeadOptions head_options_from(const Napi::Object& arguments, const ModelSpec& spec, int places) {
  HeadOptions options{
      span_at<float>(arguments, "temperatures", places), bool_at(arguments, "wantsMean"), std::nullopt,
      optional_span_at<float>(arguments, "hiddenOut", static_cast<size_t>(places) * spec.hidden_size).data()};
  if (!has(arguments, "teacher")) return options;
  const Napi::Object given = object_at(arguments, "teacher");
  const Teacher teacher{matrix_at(given, "rows"), bool_at(given, "isHidden"),
                        has(given, "contrast") ? matrix_at(given, "contrast") : Matrix{},
                        divergence_from(given)};
  require(teacher.rows.rows == places &&
              teacher.rows.cols == (teacher.is_hidden ? spec.hidden_size : spec.vocab_size) &&
              (!teacher.is_hidden || teacher.rows.dtype == DType::kF32),
          "teacher");
  require(
      !teacher.contrast.data || (teacher.contrast.rows == places && teacher.contrast.cols == spec.vocab_size),
      "contrast");
  options.teacher = teacher;
  return options;
}

// Scores a batch off JavaScript's thread, and with `gradients` differentiates its program too.
// The arrays among its arguments must stay as they are until it settles.
class PassWorker : public Napi::AsyncWorker {
 public:
  explicit PassWorker(const Napi::Object& arguments)
      : AsyncWorker(arguments.Env(), "coppice.learn"),
        arguments_(Napi::Persistent(arguments)),
        promise_(arguments.Env()),
        spec_(staged_at(arguments, "weights").weights->spec),
        weights_(staged_at(arguments, "weights").weights),
        adapter_(has(arguments, "adapter") ? staged_at(arguments, "adapter").adapter : nullptr),
        backend_(backend_for(arguments)),
        sequences_(sequences_from(arguments)),
        packing_(packing_from(object_at(arguments, "program"))),
        problem_{{spec_, *weights_, adapter_.get(), kernels_for(arguments), threads_for(arguments)},
                 *backend_,
                 sequences_,
                 packing_,
                 head_options_from(arguments, spec_, packing_.row_count),
                 static_cast<size_t>(number_at(arguments, "activationBytes")),
                 [flag = span_at<int32_t>(arguments, "cancelled", 1).data()] {
                   return __atomic_load_n(flag, __ATOMIC_RELAXED) != 0;
                 }},
        learner_(problem_, span_at<int32_t>(object_at(arguments, "program"), "offsets")),
        all_gradients_(span_at<float>(arguments, "gradients")) {
    if (all_gradients_.empty()) return;
    require(adapter_ != nullptr, "adapter");
    objective_ = objective_from(object_at(arguments, "program"));
    gradients_ = gradients_from(arguments, *adapter_, all_gradients_);
    if (!has(arguments, "expectedLogprobs")) return;
    const auto logprobs = span_at<float>(arguments, "expectedLogprobs", packing_.row_count);
    const auto entropy = span_at<float>(arguments, "expectedEntropy", packing_.row_count);
    for (const int place : packing_.rows) expected_.push_back({logprobs[place], entropy[place], 0, 0});
  }

  Napi::Promise promise() const { return promise_.Promise(); }

 protected:
  void Execute() override {
    try {
      if (all_gradients_.empty()) {
        learner_.score();
      } else {
        loss_ = &learner_.differentiate(objective_, expected_, gradients_, all_gradients_);
      }
    } catch (const std::exception&) {
      error_ = current_error();
    }
  }

  void OnOK() override {
    const Napi::Env env = Env();
    if (error_) return promise_.Reject(to_js(env, *error_).Value());
    Napi::Object result =
        loss_ ? report(*loss_, object_at(arguments_.Value(), "program")) : Napi::Object::New(env);
    result.Set("logprobs", unpack(env, packing_, learner_.values(), &loss::RowValues::logprob));
    result.Set("entropy", unpack(env, packing_, learner_.values(), &loss::RowValues::entropy));
    result.Set("meanLogprobs", unpack(env, packing_, learner_.values(), &loss::RowValues::mean_logprob));
    const auto [forward, recomputed, backward] = learner_.counts();
    result.Set("forwardTokens", static_cast<double>(forward));
    result.Set("recomputedTokens", static_cast<double>(recomputed));
    result.Set("backwardTokens", static_cast<double>(backward));
    promise_.Resolve(result);
  }

 private:
  Napi::ObjectReference arguments_;
  Napi::Promise::Deferred promise_;
  ModelSpec spec_;
  std::shared_ptr<const Weights> weights_;
  std::shared_ptr<const Adapter> adapter_;
  std::unique_ptr<Backend> backend_;
  std::vector<std::span<const int>> sequences_;
  loss::Packing packing_;
  Problem problem_;
  loss::Objective objective_{};
  Learner learner_;
  std::span<float> all_gradients_;
  LoraGradients gradients_;
  std::vector<loss::RowValues> expected_;
  const loss::Loss* loss_ = nullptr;
  std::optional<Error> error_;
};

Napi::Value learner_pass(const Napi::Object& arguments) {
  if (!staged_at(arguments, "weights").weights) throw Error("INTERNAL", "the weights are gone");
  auto* worker = new PassWorker(arguments);  // Deletes itself when done.
  worker->Queue();
  return worker->promise();
}

Napi::Value adamw(const Napi::Object& arguments) {
  const AdamW optimizer{number_at(arguments, "learningRate"),
                        number_at(arguments, "beta1"),
                        number_at(arguments, "beta2"),
                        number_at(arguments, "epsilon"),
                        number_at(arguments, "weightDecay"),
                        number_at(arguments, "maxGradientNorm"),
                        int_at(arguments, "step")};
  const auto gradients = span_at<float>(arguments, "gradients");
  const auto like_gradients = [&](const char* key) {
    return span_at<float>(arguments, key, gradients.size());
  };
  return Napi::Number::New(arguments.Env(),
                           optimizer.update(gradients, like_gradients("parameters"), like_gradients("means"),
                                            like_gradients("squares"), threads_for(arguments)));
}

}  // namespace

void export_learner(Napi::Object exports) {
  export_function(exports, "learnerPass", learner_pass);
  export_function(exports, "adamw", adamw);
}

}  // namespace coppice::binding
