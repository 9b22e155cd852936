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

Napi::Value sequence_to_js(Napi::Env env, const Request& request, const Sequence& sequence) {
  Napi::Object result = Napi::Object::New(env);
  result.Set("tokens", to_js(env, sequence.tokens));
  result.Set("logprobs", to_js(env, sequence.logprobs));
  result.Set("samplingLogprobs", to_js(env, sequence.sampling_logprobs));
  result.Set("entropy", to_js(env, sequence.entropy));
  result.Set("versions", to_js(env, sequence.versions));
  if (request.is_progress) result.Set("index", sequence.stream);
  result.Set("finish", name_of(sequence.finish));
  if (request.kind == Request::Kind::kClassify) result.Set("labelLogits", to_js(env, sequence.label_logits));
  if (request.raw_logprobs) result.Set("rawLogprobs", to_js(env, sequence.raw_logprobs));
  if (request.top_logprobs > 0) {
    auto tokens = Napi::Int32Array::New(env, sequence.top_logprobs.size());
    auto logprobs = Napi::Float32Array::New(env, sequence.top_logprobs.size());
    std::ranges::transform(sequence.top_logprobs, tokens.Data(), &RankedToken::token);
    std::ranges::transform(sequence.top_logprobs, logprobs.Data(), &RankedToken::logprob);
    Napi::Object top = Napi::Object::New(env);
    top.Set("count", request.top_logprobs);
    top.Set("tokens", tokens);
    top.Set("logprobs", logprobs);
    result.Set("topLogprobs", top);
  }
  return result;
}

void read_generation(const Napi::Object& arguments, Request& request) {
  request.sequences.resize(int_at(arguments, "n"));
  request.knobs.top_k = int_at(arguments, "topK");
  request.knobs.top_p = static_cast<float>(number_at(arguments, "topP"));
  request.knobs.min_p = static_cast<float>(number_at(arguments, "minP"));
  request.knobs.adaptive = adaptive_temperature_at(arguments, "adaptiveTemperature");
  bool lossless = true;
  request.seed = as<Napi::BigInt>(arguments.Get("seed")).Uint64Value(&lossless);
  request.first_stream = as<Napi::Number>(arguments.Get("rngStream")).Uint32Value();
  request.max_tokens = int_at(arguments, "maxTokens");
  request.stop_tokens = vector_at<int32_t>(arguments, "stopTokens");
  for_each_at(arguments, "stop",
              [&](const Napi::Value& stop) { request.stop_strings.push_back(as<Napi::String>(stop)); });
  request.raw_logprobs = bool_at(arguments, "rawLogprobs");
  request.streams = bool_at(arguments, "streams");

  LogitEdits& edits = request.edits;
  edits.repetition_penalty = static_cast<float>(number_at(arguments, "repetitionPenalty"));
  edits.presence_penalty = static_cast<float>(number_at(arguments, "presencePenalty"));
  edits.frequency_penalty = static_cast<float>(number_at(arguments, "frequencyPenalty"));
  edits.min_tokens = int_at(arguments, "minTokens");
  const auto tokens = span_at<int32_t>(arguments, "biasTokens");
  const auto biases = span_at<float>(arguments, "biases", tokens.size());
  for (size_t i = 0; i < tokens.size(); ++i) edits.bias.emplace_back(tokens[i], biases[i]);
}

void read_control(const Napi::Object& arguments, const std::string& kind, Request& request) {
  if (kind == "clear-cache" || kind == "resume") {
    request.kind = kind == "resume" ? Request::Kind::kResume : Request::Kind::kClearCache;
    return;
  }
  request.kind = kind == "pause" ? Request::Kind::kPause : Request::Kind::kUpdate;
  const std::string mode = string_at(arguments, "inFlight");
  if (mode != "keep") request.in_flight = mode == "wait" ? InFlight::kWait : InFlight::kAbort;
  if (kind == "pause") return;
  request.weights = std::move(staged_at(arguments, "staged").weights);
  request.version = int_at(arguments, "version");
  if (!request.weights) throw Error("INTERNAL", "the staged weights are gone");
}

ByteReader reader_of(const Napi::Object& part) {
  if (has(part, "data")) return memory_reader(std::as_bytes(span_at<uint8_t>(part, "data")));
  if (!has(part, "offset")) return {};
  return file_reader(string_at(part, "name"), string_at(part, "path"),
                     static_cast<uint64_t>(number_at(part, "offset")));
}

}  // namespace

ModelSpec spec_from(const Napi::Object& arguments) {
  const Napi::Object spec = object_at(arguments, "spec");
  ModelSpec model;
  model.vocab_size = int_at(spec, "vocabSize");
  model.hidden_size = int_at(spec, "hiddenSize");
  model.context_length = int_at(spec, "contextLength");
  model.norm = {string_at(spec, "norm") == "rms" ? NormKind::kRms : NormKind::kLayer,
                static_cast<float>(number_at(spec, "normEpsilon"))};
  model.is_int8 = string_at(arguments, "precision") == "int8";
  const std::vector<float> frequencies = vector_at<float>(spec, "ropeFrequencies");
  model.has_learned_positions = frequencies.empty();
  if (!frequencies.empty()) model.rope_tables = {frequencies};

  const WeightSources sources = has(arguments, "weights") && !arguments.Get("weights").IsExternal()
                                    ? sources_from(object_at(arguments, "weights"))
                                    : WeightSources{};
  if (sources.contains("labels")) {
    model.heads = {{"labels", std::min(sources.at("labels").at(0).rows, model.vocab_size)}};
  } else {
    model.heads = {{"head", model.vocab_size, !sources.contains("head")}};
  }
  const int head_dim = int_at(spec, "headDim");
  const LayerSpec layer{
      {int_at(spec, "headCount"), int_at(spec, "kvHeadCount"), head_dim,
       AttentionSpec::default_scale(head_dim), 0, frequencies.empty() ? AttentionSpec::kNoRope : 0,
       sources.contains("layers.0.queryNorm.weight")},
      {int_at(spec, "mlpSize"),
       string_at(spec, "activation") == "swiglu" ? ActivationKind::kSwiglu : ActivationKind::kGelu}};
  model.layers.assign(int_at(spec, "layerCount"), layer);
  return model;
}

WeightSources sources_from(const Napi::Object& weights) {
  WeightSources sources;
  const Napi::Array keys = weights.GetPropertyNames();
  for (uint32_t i = 0; i < keys.Length(); ++i) {
    const std::string key = as<Napi::String>(keys.Get(i));
    for_each_at(weights, key.c_str(), [&](const Napi::Value& value) {
      const auto part = as<Napi::Object>(value);
      sources[key].push_back({string_at(part, "name"), dtype_at(part, "dtype"), int_at(part, "rows"),
                              int_at(part, "cols"), bool_at(part, "transposed"), reader_of(part)});
    });
  }
  return sources;
}

EngineOptions options_from(const Napi::Object& arguments) {
  EngineOptions options;
  if (arguments.Get("cacheBytes").IsNumber()) {
    options.cache_bytes = static_cast<size_t>(number_at(arguments, "cacheBytes"));
  }
  const auto bytes = span_at<uint8_t>(arguments, "tokenBytes");
  options.texts = {{bytes.begin(), bytes.end()}, vector_at<int32_t>(arguments, "tokenOffsets")};
  return options;
}

std::unique_ptr<Request> request_from(const Napi::Object& arguments) {
  auto request = std::make_unique<Request>();
  const std::string kind = string_at(arguments, "kind");
  if (kind == "classify") {
    request->kind = Request::Kind::kClassify;
    request->prompt = vector_at<int32_t>(arguments, "prompt");
    request->sequences.resize(1);
    return request;
  }
  if (kind != "generate" && kind != "score") {
    read_control(arguments, kind, *request);
    return request;
  }
  if (has(arguments, "staged")) {
    request->adapter = staged_at(arguments, "staged").adapter;
    request->version = int_at(arguments, "version");
    if (!request->adapter) throw Error("INTERNAL", "the staged adapter is gone");
  }
  request->top_logprobs = int_at(arguments, "topLogprobs");
  request->prompt = vector_at<int32_t>(arguments, "prompt");
  request->knobs.temperature = static_cast<float>(number_at(arguments, "temperature"));
  if (kind == "generate") {
    read_generation(arguments, *request);
    return request;
  }
  request->kind = Request::Kind::kScore;
  for_each_at(arguments, "completions", [&](const Napi::Value& completion) {
    const auto tokens = span_of<int32_t>(completion, "completions");
    request->sequences.emplace_back().tokens.assign(tokens.begin(), tokens.end());
  });
  return request;
}

Napi::Value to_js(Napi::Env env, const Request& request) {
  Napi::Array results = Napi::Array::New(env, request.sequences.size());
  for (uint32_t i = 0; i < request.sequences.size(); ++i) {
    results.Set(i, sequence_to_js(env, request, request.sequences[i]));
  }
  return results;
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
  set("steps", stats.steps);
  set("runningSequences", stats.running_sequences);
  set("waitingSequences", stats.waiting_sequences);
  set("weightBytes", stats.weight_bytes);
  set("cacheBytes", stats.block_bytes * stats.total_blocks);
  set("cacheBytesUsed", stats.block_bytes * (stats.held_blocks + stats.idle_blocks));
  result.Set("blocks", blocks);
  return result;
}

}  // namespace coppice::binding
