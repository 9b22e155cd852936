#include "binding/exports.h"
#include "binding/objective_values.h"
#include "binding/values.h"
#include "core/memory.h"

namespace coppice::binding {
namespace {

Napi::Object result_of(const loss::Loss& loss, const Napi::Object& program) {
  Napi::Object result = report(loss, program);
  result.Set("gradLogprobs", unpack(program.Env(), loss.packing(), loss.slopes(), &loss::Slopes::logprob));
  result.Set("gradEntropy", unpack(program.Env(), loss.packing(), loss.slopes(), &loss::Slopes::entropy));
  return result;
}

Napi::Value policy_loss(const Napi::Object& arguments) {
  const Napi::Object program = object_at(arguments, "program");
  const loss::Objective objective = objective_from(program);
  const loss::Packing packing = packing_from(program);
  loss::Loss loss(objective, packing);
  backend_for(arguments)->policy_loss(loss);
  return result_of(loss, program);
}

LogitsSource source_from(const Napi::Object& source) {
  return {matrix_at(source, "rows"),
          has(source, "head") ? std::optional(matrix_at(source, "head")) : std::nullopt};
}

std::optional<LogitsSource> optional_source_at(const Napi::Object& arguments, const char* key) {
  return has(arguments, key) ? std::optional(source_from(object_at(arguments, key))) : std::nullopt;
}

// From { data, fresh }, where fresh means that lib/ has just allocated it.
template <class T>
T* gradient_at(const Napi::Object& arguments, const char* key, const Matrix& shape) {
  const Napi::Object gradient = object_at(arguments, key);
  const auto data = span_at<T>(gradient, "data", static_cast<size_t>(shape.rows) * shape.cols);
  if (bool_at(gradient, "fresh")) advise_huge_pages(data.data(), data.size_bytes());
  return data.data();
}

LogitsProblem problem_from(const Napi::Object& arguments) {
  const LogitsSource policy = source_from(object_at(arguments, "policy"));
  const bool narrow = !policy.head && policy.rows.dtype != DType::kF32;
  return {
      .policy = policy,
      .teacher = optional_source_at(arguments, "teacher"),
      .contrast = optional_source_at(arguments, "contrast"),
      .divergence = divergence_from(arguments),
      .tokens = span_at<int32_t>(arguments, "tokens"),
      .temperature = static_cast<float>(number_at(arguments, "temperature")),
      .wants_mean = bool_at(arguments, "wantsMean"),
      .gradient_scale = number_at(arguments, "gradScale"),
      .row_gradient = narrow
                          ? static_cast<void*>(gradient_at<uint16_t>(arguments, "rowGradient", policy.rows))
                          : gradient_at<float>(arguments, "rowGradient", policy.rows),
      .head_gradient = policy.head && has(arguments, "headGradient")
                           ? gradient_at<float>(arguments, "headGradient", *policy.head)
                           : nullptr,
      .chunk_bytes = static_cast<size_t>(number_at(arguments, "chunkBytes")),
  };
}

Napi::Value logits_loss(const Napi::Object& arguments) {
  const Napi::Object program = object_at(arguments, "program");
  const loss::Objective objective = objective_from(program);
  const loss::Packing packing = packing_from(program);
  loss::Loss loss(objective, packing);
  const std::vector<loss::RowValues> values =
      backend_for(arguments)->logits_loss(problem_from(arguments), loss);

  Napi::Object result = result_of(loss, program);
  result.Set("logprobs", unpack(program.Env(), packing, std::span(values), &loss::RowValues::logprob));
  result.Set("entropy", unpack(program.Env(), packing, std::span(values), &loss::RowValues::entropy));
  return result;
}

}  // namespace

void export_losses(Napi::Object exports) {
  export_function(exports, "policyLoss", policy_loss);
  export_function(exports, "logitsLoss", logits_loss);
}

}  // namespace coppice::binding
