#include "binding/engine_values.h"

#include "binding/sampling_values.h"
#include "binding/staging.h"
#include "binding/values.h"

namespace coppice::binding {
namespace {

const char* name_of(Finish finish) {
  switch (finish) {
    case Finish::kStopToken:
      return "stop-token";
    case Finish::kStopString:
      return "stop-string";
    case Finish::kLength:
      return "length";
    case Finish::kRunning:
      return "running";
    default:
      return "abort";
  }
}

Napi::Value top_logprobs_to_js(Napi::Env env, int count, const std::vector<RankedToken>& ranked) {
  auto tokens = Napi::Int32Array::New(env, ranked.size());
  auto logprobs = Napi::Float32Array::New(env, ranked.size());
  std::ranges::transform(ranked, tokens.Data(), &RankedToken::token);
  std::ranges::transform(ranked, logprobs.Data(), &RankedToken::logprob);
  Napi::Object top = Napi::Object::New(env);
  top.Set("count", count);
  top.Set("tokens", tokens);
  top.Set("logprobs", logprobs);
  return top;
}

Napi::Value completions_to_js(Napi::Env env, const Completions& all, bool with_index) {
  Napi::Array results = Napi::Array::New(env, all.items.size());
  uint32_t place = 0;
  for (const Completion& completion : all.items) {
    Napi::Object result = Napi::Object::New(env);
    result.Set("tokens", to_js(env, completion.tokens));
    result.Set("logprobs", to_js(env, completion.logprobs));
    result.Set("samplingLogprobs", to_js(env, completion.sampling_logprobs));
    result.Set("entropy", to_js(env, completion.entropy));
    result.Set("versions", to_js(env, completion.versions));
    if (with_index) result.Set("index", completion.index);
    result.Set("finish", name_of(completion.finish));
    if (all.has_raw_logprobs) result.Set("rawLogprobs", to_js(env, completion.raw_logprobs));
    if (all.top_count > 0)
      result.Set("topLogprobs", top_logprobs_to_js(env, all.top_count, completion.top_logprobs));
    results.Set(place++, result);
  }
  return results;
}

template <class Work>
Work work_from(const Napi::Object& arguments) {
  Work request;
  request.prompt = vector_at<int32_t>(arguments, "prompt");
  if (!has(arguments, "staged")) return request;
  request.adapter = staged_at(arguments, "staged").adapter;
  request.adapter_version = int_at(arguments, "version");
  if (!request.adapter) throw Error("INTERNAL", "the staged adapter is gone");
  return request;
}

GenerateRequest generation_from(const Napi::Object& arguments) {
  const auto float_at = [&](const char* key) { return static_cast<float>(number_at(arguments, key)); };
  auto request = work_from<GenerateRequest>(arguments);
  request.samples = int_at(arguments, "n");
  request.max_tokens = int_at(arguments, "maxTokens");
  request.sampling = {float_at("temperature"), int_at(arguments, "topK"), float_at("topP"), float_at("minP"),
                      adaptive_temperature_at(arguments, "adaptiveTemperature")};
  request.edits = {float_at("repetitionPenalty"),
                   float_at("presencePenalty"),
                   float_at("frequencyPenalty"),
                   {},
                   int_at(arguments, "minTokens")};
  const auto tokens = span_at<int32_t>(arguments, "biasTokens");
  const auto biases = span_at<float>(arguments, "biases", tokens.size());
  for (size_t i = 0; i < tokens.size(); ++i) request.edits.logit_bias.push_back({tokens[i], biases[i]});
  bool lossless = true;
  request.seed = as<Napi::BigInt>(arguments.Get("seed")).Uint64Value(&lossless);
  request.first_stream = as<Napi::Number>(arguments.Get("rngStream")).Uint32Value();
  request.stop_tokens = vector_at<int32_t>(arguments, "stopTokens");
  for_each_at(arguments, "stop",
              [&](const Napi::Value& stop) { request.stop_strings.push_back(as<Napi::String>(stop)); });
  request.top_logprobs = int_at(arguments, "topLogprobs");
  request.raw_logprobs = bool_at(arguments, "rawLogprobs");
  request.reports_progress = bool_at(arguments, "streams");
  return request;
}

ScoreRequest scoring_from(const Napi::Object& arguments) {
  auto request = work_from<ScoreRequest>(arguments);
  request.temperature = static_cast<float>(number_at(arguments, "temperature"));
  request.top_logprobs = int_at(arguments, "topLogprobs");
  for_each_at(arguments, "completions", [&](const Napi::Value& completion) {
    const auto tokens = span_of<int32_t>(completion, "completions");
    request.completions.emplace_back(tokens.begin(), tokens.end());
  });
  return request;
}

InFlight in_flight_from(const Napi::Object& arguments) {
  const std::string mode = string_at(arguments, "inFlight");
  if (mode == "keep") return InFlight::kKeep;
  return mode == "wait" ? InFlight::kWait : InFlight::kAbort;
}

UpdateRequest update_from(const Napi::Object& arguments) {
  UpdateRequest request{std::move(staged_at(arguments, "staged").weights), int_at(arguments, "version"),
                        in_flight_from(arguments)};
  if (!request.weights) throw Error("INTERNAL", "the staged weights are gone");
  return request;
}

}  // namespace

EngineOptions options_from(const Napi::Object& arguments) {
  EngineOptions options;
  if (arguments.Get("cacheBytes").IsNumber()) {
    options.cache_bytes = static_cast<size_t>(number_at(arguments, "cacheBytes"));
  }
  const auto limit_at = [&](const char* key) {
    return arguments.Get(key).IsNumber() ? static_cast<int>(number_at(arguments, key)) : 0;
  };
  options.limits = {limit_at("maxStepTokens"), limit_at("maxSequences")};
  const auto bytes = span_at<uint8_t>(arguments, "tokenBytes");
  options.texts = {{bytes.begin(), bytes.end()}, vector_at<int32_t>(arguments, "tokenOffsets")};
  options.speculation = choice_at<Speculation>(arguments, "speculation", {"false", "true", "always"});
  return options;
}

Request request_from(const Napi::Object& arguments) {
  const std::string kind = string_at(arguments, "kind");
  if (kind == "generate") return generation_from(arguments);
  if (kind == "score") return scoring_from(arguments);
  if (kind == "classify") return work_from<ClassifyRequest>(arguments);
  if (kind == "update") return update_from(arguments);
  if (kind == "pause") return PauseRequest{in_flight_from(arguments)};
  if (kind == "resume") return ResumeRequest{};
  if (kind == "step") return StepRequest{int_at(arguments, "steps")};
  if (kind == "clear-cache") return ClearCacheRequest{};
  throw Error("INTERNAL", "unknown kind of request: " + kind);
}

Napi::Value to_js(Napi::Env env, const Event& event) {
  if (const auto* progress = std::get_if<Progress>(&event.body))
    return completions_to_js(env, progress->added, true);
  if (const auto* all = std::get_if<Completions>(&event.body)) return completions_to_js(env, *all, false);
  if (const auto* labels = std::get_if<Classification>(&event.body)) return to_js(env, labels->logits);
  if (const auto* error = std::get_if<Error>(&event.body)) return to_js(env, *error).Value();
  return Napi::Boolean::New(env, true);
}

Napi::Value to_js(Napi::Env env, const EngineStats& stats) {
  const auto setter = [](Napi::Object object) {
    return [object](const char* key, auto value) { object.Set(key, static_cast<double>(value)); };
  };
  const Napi::Object blocks = Napi::Object::New(env);
  const auto set_blocks = setter(blocks);
  set_blocks("total", stats.total_blocks);
  set_blocks("held", stats.held_blocks);
  set_blocks("idle", stats.idle_blocks);
  set_blocks("free", stats.free_blocks);

  const Napi::Object result = Napi::Object::New(env);
  const auto set = setter(result);
  set("prefilledTokens", stats.counts.prefilled_tokens);
  set("cachedTokens", stats.counts.cached_tokens);
  set("generatedTokens", stats.generated_tokens);
  set("recomputedTokens", stats.counts.recomputed_tokens);
  set("preemptions", stats.counts.preemptions);
  set("draftedTokens", stats.counts.drafted_tokens);
  set("acceptedTokens", stats.counts.accepted_tokens);
  set("steps", stats.steps);
  set("runningSequences", stats.running_sequences);
  set("waitingSequences", stats.waiting_sequences);
  set("maxSequences", stats.limits.running_sequences);
  set("maxStepTokens", stats.limits.step_rows);
  set("weightBytes", stats.weight_bytes);
  set("cacheBytes", stats.block_bytes * stats.total_blocks);
  set("cacheBytesUsed", stats.block_bytes * (stats.held_blocks + stats.idle_blocks));
  result.Set("blocks", blocks);
  return result;
}

}  // namespace coppice::binding
