#include "binding/exports.h"
#include "binding/loss_program.h"
#include "binding/values.h"
#include "core/memory.h"

namespace coppice::binding {
namespace {

Napi::Object loss_to_js(Napi::Env env, const LossProgram& program, const loss::Loss& loss) {
  Napi::Object result = program.report(env, loss);
  result.Set("gradLogprobs", unpack(env, loss.packing(), loss.gradients(), &loss::RowGradients::logprob));
  result.Set("gradEntropy", unpack(env, loss.packing(), loss.gradients(), &loss::RowGradients::entropy));
  return result;
}

Napi::Value policy_loss(const Napi::Object& arguments) {
  const LossProgram program(object_at(arguments, "program"), false);
  loss::Loss loss(program.objective(), program.packing());
  backend_for(arguments)->policy_loss(loss);
  return loss_to_js(arguments.Env(), program, loss);
}

LogitsSource source_from(const Napi::Object& source) {
  return {matrix_at(source, "rows"),
          has(source, "head") ? std::optional(matrix_at(source, "head")) : std::nullopt};
}

// From { data, fresh }, where fresh means that lib/ has just allocated it.
template <class T>
T* gradient_at(const Napi::Object& arguments, const char* key, const Matrix& shape) {
  const Napi::Object gradient = object_at(arguments, key);
  const auto data = span_at<T>(gradient, "data", static_cast<size_t>(shape.rows) * shape.cols);
  if (bool_at(gradient, "fresh")) advise_huge_pages(data.data(), data.size_bytes());
  return data.data();
}

LogitsProblem problem_from(const Napi::Object& arguments, const LossProgram& program) {
  LogitsProblem problem{};
  const LogitsSource& policy = problem.policy = source_from(object_at(arguments, "policy"));
  problem.tokens = span_at<int32_t>(arguments, "tokens");
  problem.temperature = static_cast<float>(number_at(arguments, "temperature"));
  problem.gradient_scale = number_at(arguments, "gradScale");
  problem.chunk_bytes = static_cast<size_t>(number_at(arguments, "chunkBytes"));
  if (!policy.head && policy.rows.dtype != DType::kF32) {
    problem.row_gradient = gradient_at<uint16_t>(arguments, "rowGradient", policy.rows);
  } else {
    problem.row_gradient = gradient_at<float>(arguments, "rowGradient", policy.rows);
  }
  if (policy.head && has(arguments, "headGradient")) {
    problem.head_gradient = gradient_at<float>(arguments, "headGradient", *policy.head);
  }
  const Napi::Object teachers = object_at(arguments, "teachers");
  program.bound().describe(problem, [&](const std::string& name) -> std::optional<LogitsSource> {
    if (!teachers.HasOwnProperty(name)) return std::nullopt;
    return source_from(object_at(teachers, name.c_str()));
  });
  return problem;
}

Napi::Value logits_loss(const Napi::Object& arguments) {
  const Napi::Env env = arguments.Env();
  const LossProgram program(object_at(arguments, "program"), true);
  const LogitsProblem problem = problem_from(arguments, program);
  loss::Loss loss(program.objective(), program.packing());
  const std::vector<loss::RowValues> values = backend_for(arguments)->logits_loss(problem, loss);

  Napi::Object result = loss_to_js(env, program, loss);
  result.Set("logprobs", unpack(env, loss.packing(), std::span(values), &loss::RowValues::logprob));
  result.Set("entropy", unpack(env, loss.packing(), std::span(values), &loss::RowValues::entropy));
  return result;
}

Napi::Value statistic_to_js(Napi::Env env, const loss::Statistic& statistic) {
  if (!statistic.by_group) return Napi::Number::New(env, statistic.value);
  Napi::Object by_group = Napi::Object::New(env);
  for (const auto& [label, value] : *statistic.by_group) by_group.Set(std::to_string(label), value);
  return by_group;
}

Napi::Value loss_totals(const Napi::Object& program) {
  const Napi::Env env = program.Env();
  const loss::CompiledObjective compiled = compile_program(program);
  loss::Batch whole = batch_from(program);
  Napi::Object statistics = Napi::Object::New(env);
  for (const auto& [key, each] : step_statistics(compiled, whole))
    statistics.Set(key, statistic_to_js(env, each));
  Napi::Object totals = Napi::Object::New(env);
  totals.Set("tokens", whole.totals().tokens);
  totals.Set("sequences", whole.totals().sequences);
  totals.Set("statistics", statistics);
  return totals;
}

Napi::Value describe_objective(const Napi::Object& arguments) {
  const loss::CompiledObjective compiled = compile_program(arguments);
  std::vector<std::string> given;
  for_each_at(arguments, "given", [&](const Napi::Value& name) { given.push_back(as<Napi::String>(name)); });
  Napi::Array reads = Napi::Array::New(arguments.Env());
  for (const std::string& name : inputs_read(compiled, given)) reads.Set(reads.Length(), name);
  Napi::Array pair_lists = Napi::Array::New(arguments.Env());
  for (const loss::CompiledSequenceTerm& term : compiled.sequence_terms) {
    if (term.pairs) pair_lists.Set(pair_lists.Length(), *term.pairs);
  }
  Napi::Object description = Napi::Object::New(arguments.Env());
  description.Set("reads", reads);
  description.Set("pairLists", pair_lists);
  return description;
}

Napi::Value objective_text(const Napi::Object& arguments) {
  return Napi::String::New(arguments.Env(), to_text(compile_program(arguments)));
}

}  // namespace

void export_losses(Napi::Object exports) {
  export_function(exports, "policyLoss", policy_loss);
  export_function(exports, "logitsLoss", logits_loss);
  export_function(exports, "lossTotals", loss_totals);
  export_function(exports, "describeObjective", describe_objective);
  export_function(exports, "objectiveText", objective_text);
}

}  // namespace coppice::binding
