#include <algorithm>
#include <chrono>
#include <cmath>
#include <mutex>
#include <utility>
#include <vector>

#include "capi/context.h"
#include "capi/engine.h"

struct coppice_request {  // NOLINT(readability-identifier-naming): C's name
  std::shared_ptr<coppice::api::Client> client;
  coppice::RequestId id = 0;
  std::shared_future<coppice::Event> result;
  std::once_flag viewed;
  std::vector<coppice_completion> completions;  // views of the result
};

namespace coppice::capi {
namespace {

constexpr int kMaxSequences = 65536;
constexpr double kMaxEdit = 1e6;  // keeps a finite logit finite in float32

std::vector<int> copy_ids(const std::string& name, const coppice_ids& given) {
  const auto ids = span_of(name + ".data", given.data, count_of(name + ".count", given.count));
  return {ids.begin(), ids.end()};
}

ModelInput checked_input(const coppice_engine& engine, const coppice_ids& prompt,
                         const coppice_adapter* adapter) {
  if (!adapter) return {copy_ids("prompt", prompt), nullptr, 0};
  if (required("adapter", adapter).owner != engine.client)
    refuse("adapter", "one of this engine's", "another's");
  return {copy_ids("prompt", prompt), adapter->loaded.adapter, adapter->loaded.version};
}

EditOptions checked_edits(const coppice_generation& given) {
  require_within("repetition_penalty", given.repetition_penalty, static_cast<float>(1 / kMaxEdit), kMaxEdit);
  require_within("presence_penalty", std::abs(given.presence_penalty), 0, kMaxEdit);
  require_within("frequency_penalty", std::abs(given.frequency_penalty), 0, kMaxEdit);
  require_within("min_tokens", given.min_tokens, 0);
  EditOptions edits{
      given.repetition_penalty, given.presence_penalty, given.frequency_penalty, {}, given.min_tokens};
  std::vector<int> ids = copy_ids("bias_ids", given.bias_ids);
  const auto biases = span_of("biases", given.biases, ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (biases[i] != -INFINITY) require_within(element("biases", i), biases[i], -kMaxEdit, kMaxEdit);
    edits.logit_bias.push_back({ids[i], biases[i]});
  }
  std::ranges::sort(ids);
  if (const auto twice = std::ranges::adjacent_find(ids); twice != ids.end())
    refuse("bias_ids", "each id once", show(*twice) + " twice");
  return edits;
}

Request checked_generation(const coppice_engine& engine, const coppice_generation& given) {
  require_within("n", given.n, 1, kMaxSequences);
  require_within("max_tokens", given.max_tokens, 0);
  if (given.sampling.position != 0) refuse("sampling.position", "0", std::to_string(given.sampling.position));
  GenerateRequest request;
  static_cast<ModelInput&>(request) = checked_input(engine, given.prompt, given.adapter);
  request.samples = given.n;
  request.max_tokens = given.max_tokens;
  request.sampling = checked_params(given.sampling);
  request.edits = checked_edits(given);
  request.seed = given.sampling.seed;
  request.first_stream = given.sampling.rng_stream;
  request.top_logprobs = given.top_logprobs;
  request.raw_logprobs = given.raw_logprobs != 0;
  request.stop_tokens = copy_ids("stop_ids", given.stop_ids);
  const std::vector<int>& eos = engine.client->config().eos_tokens;
  if (given.ignore_eos == 0) request.stop_tokens.insert(request.stop_tokens.end(), eos.begin(), eos.end());
  const int stops = count_of("stop_string_count", given.stop_string_count);
  for (const char* stop : span_of("stop_strings", given.stop_strings, stops))
    request.stop_strings.emplace_back(&required("each of stop_strings", stop));
  return request;
}

Request checked_scoring(const coppice_engine& engine, const coppice_scoring& given) {
  require_within("completion_count", static_cast<double>(given.completion_count), 0, kMaxSequences);
  require_within("temperature", given.temperature, 0);
  ScoreRequest request{
      checked_input(engine, given.prompt, given.adapter), {}, given.temperature, given.top_logprobs};
  for (const coppice_ids& ids : span_of("completions", given.completions, given.completion_count))
    request.completions.push_back(copy_ids(element("completions", request.completions.size()), ids));
  return request;
}

coppice_request* start_request(const coppice_engine& engine, Request work) {
  auto request = std::make_unique<coppice_request>();
  api::Client::Pending pending = engine.client->submit(std::move(work));
  request->client = engine.client;
  request->id = pending.id;
  request->result = pending.result.share();
  return request.release();
}

coppice_completion view_completion(const Completion& completion) {
  static_assert(sizeof(RankedToken) == sizeof(coppice_ranked_token) &&
                offsetof(RankedToken, logprob) == offsetof(coppice_ranked_token, logprob));
  const auto data = [](const auto& values) { return values.empty() ? nullptr : values.data(); };
  int finish = COPPICE_FINISH_STOP;
  if (completion.finish == Finish::kLength) finish = COPPICE_FINISH_LENGTH;
  if (completion.finish == Finish::kAbort) finish = COPPICE_FINISH_ABORT;
  return {std::ssize(completion.tokens),
          data(completion.tokens),
          data(completion.logprobs),
          data(completion.sampling_logprobs),
          data(completion.entropy),
          data(completion.raw_logprobs),
          data(completion.versions),
          reinterpret_cast<const coppice_ranked_token*>(data(completion.top_logprobs)),
          finish};
}

const std::vector<coppice_completion>& await_completions(coppice_request& request, double seconds) {
  constexpr double kMaxSeconds = 1e9;  // that a clock can add
  if (std::isnan(seconds)) refuse("seconds", "a number", "NaN");
  const std::shared_future<Event> result = request.result;  // each thread waits on a copy of its own
  const std::chrono::duration<double> limit(std::min(seconds, kMaxSeconds));
  if (seconds >= 0 && result.wait_for(limit) != std::future_status::ready)
    throw Error("PENDING", "the request has not finished");
  if (const auto* error = std::get_if<Error>(&result.get().body)) throw *error;
  std::call_once(request.viewed, [&] {
    const std::vector<Completion>& items = std::get<Completions>(result.get().body).items;
    request.completions.resize(items.size());
    std::ranges::transform(items, request.completions.begin(), view_completion);
  });
  return request.completions;
}

}  // namespace
}  // namespace coppice::capi

coppice_status coppice_generate(coppice_engine* engine, const coppice_generation* generation,
                                coppice_request** request) {
  using namespace coppice::capi;
  return guarded([&] {
    required("request", request) = nullptr;
    const coppice_engine& own = required("engine", engine);
    *request = start_request(own, checked_generation(own, required("generation", generation)));
  });
}

coppice_status coppice_score(coppice_engine* engine, const coppice_scoring* scoring,
                             coppice_request** request) {
  using namespace coppice::capi;
  return guarded([&] {
    required("request", request) = nullptr;
    const coppice_engine& own = required("engine", engine);
    *request = start_request(own, checked_scoring(own, required("scoring", scoring)));
  });
}

coppice_status coppice_request_wait(coppice_request* request, double seconds,
                                    const coppice_completion** completions, int64_t* count) {
  using namespace coppice::capi;
  return guarded([&] {
    required("completions", completions) = nullptr;
    required("count", count) = 0;
    const std::vector<coppice_completion>& results = await_completions(required("request", request), seconds);
    *completions = results.data();
    *count = std::ssize(results);
  });
}

void coppice_request_cancel(coppice_request* request) {
  if (request) coppice::capi::guarded([&] { request->client->abort(request->id); });
}

void coppice_request_destroy(coppice_request* request) {
  coppice_request_cancel(request);
  delete request;
}
