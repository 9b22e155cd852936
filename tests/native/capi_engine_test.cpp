// The C library's engine: lifetimes, threads and bad input. tests/capi compares its results with the addon's.
#include <unistd.h>
#include <cmath>
#include <deque>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

#include "capi/coppice.h"
#include "support.h"

namespace coppice::test {
namespace {

coppice_value number_field(const char* key, double value) {
  return {key, COPPICE_NUMBER, value, nullptr, nullptr, 0};
}
coppice_value text_field(const char* key, const char* text) {
  return {key, COPPICE_STRING, 0, text, nullptr, 0};
}

// A config and random tensors in memory.
struct FolderOfC {
  void add(const std::string& name, int rows, int cols = 0) {
    const std::vector<float>& data = values.emplace_back(normals(random, rows * std::max(cols, 1), 0.4F));
    tensors.push_back({names.emplace_back(name).c_str(),
                       "F32",
                       cols > 0 ? 2 : 1,
                       {rows, cols},
                       std::ssize(data) * 4,
                       data.data(),
                       nullptr,
                       0});
  }
  const coppice_checkpoint* get() {
    config = {nullptr, COPPICE_OBJECT, 0, nullptr, fields.data(), std::ssize(fields)};
    checkpoint = {fields.empty() ? nullptr : &config, nullptr, tensors.data(), std::ssize(tensors)};
    return &checkpoint;
  }

  Random random{1};
  std::vector<coppice_value> fields;
  std::vector<coppice_tensor> tensors;
  std::deque<std::string> names;
  std::deque<std::vector<float>> values;
  coppice_value config{};
  coppice_checkpoint checkpoint{};
};

struct LlamaOfC : FolderOfC {
  static constexpr int kVocabulary = 37;

  explicit LlamaOfC(uint64_t seed = 1) {
    random = Random(seed);
    fields = {text_field("model_type", "llama"),
              number_field("vocab_size", kVocabulary),
              number_field("hidden_size", 12),
              number_field("intermediate_size", 19),
              number_field("num_hidden_layers", 1),
              number_field("num_attention_heads", 2),
              number_field("max_position_embeddings", 100'000)};
    add("model.norm.weight", 12);
    for (const char* name : {"model.embed_tokens.weight", "lm_head.weight"}) add(name, kVocabulary, 12);
    const std::string layer = "model.layers.0.";
    for (const char* name : {"input", "post_attention"}) add(layer + name + "_layernorm.weight", 12);
    for (const char* name : {"q", "k", "v", "o"}) add(layer + "self_attn." + name + "_proj.weight", 12, 12);
    for (const char* name : {"gate", "up"}) add(layer + "mlp." + name + "_proj.weight", 19, 12);
    add(layer + "mlp.down_proj.weight", 12, 19);
  }
};

struct AdapterOfC : FolderOfC {
  AdapterOfC() {
    fields = {text_field("peft_type", "LORA"), number_field("r", 3),
              text_field("target_modules", ".*\\.[qv]_proj")};
    add("base_model.model.model.layers.0.self_attn.v_proj.lora_A.weight", 3, 12);
    add("base_model.model.model.layers.0.self_attn.v_proj.lora_B.weight", 12, 3);
  }
};

struct SampleOfC {
  std::vector<int> ids;
  std::vector<float> logprobs;
  int finish;

  bool operator==(const SampleOfC&) const = default;
};

// Destroys the request.
coppice_status finish_request(coppice_request* request, std::vector<SampleOfC>& samples) {
  const coppice_completion* completions = nullptr;
  int64_t count = 0;
  const coppice_status status = coppice_request_wait(request, -1, &completions, &count);
  for (const coppice_completion& each : std::span(completions, count))
    samples.push_back(
        {{each.ids, each.ids + each.length}, {each.logprobs, each.logprobs + each.length}, each.finish});
  coppice_request_destroy(request);
  return status;
}

struct EngineOfC {
  explicit EngineOfC(FolderOfC&& model = LlamaOfC(), coppice_engine_options options = {}) {
    options.threads = 2;
    options.cache_bytes = 16 << 20;
    REQUIRE(coppice_engine_load(model.get(), &options, &engine) == COPPICE_OK);
    generation.prompt = {prompt, 3};
    generation.n = 3;
    generation.max_tokens = 9;
    generation.ignore_eos = 1;
  }
  ~EngineOfC() { coppice_engine_destroy(engine); }

  coppice_status try_generate(std::vector<SampleOfC>& samples) const {
    coppice_request* request = nullptr;
    const coppice_status status = coppice_generate(engine, &generation, &request);
    return status == COPPICE_OK ? finish_request(request, samples) : status;
  }
  std::vector<SampleOfC> generate() const {
    std::vector<SampleOfC> samples;
    CHECK(try_generate(samples) == COPPICE_OK);
    return samples;
  }
  // One that would run for minutes.
  coppice_request* start_endless() const {
    coppice_generation endless = generation;
    endless.max_tokens = INT32_MAX;
    coppice_request* request = nullptr;
    REQUIRE(coppice_generate(engine, &endless, &request) == COPPICE_OK);
    return request;
  }

  coppice_engine* engine = nullptr;
  int32_t prompt[3] = {5, 6, 7};
  coppice_generation generation = COPPICE_GENERATION_DEFAULTS;
};

void check_refusal(coppice_status status, coppice_status expected, const std::string& text) {
  const std::string message = coppice_last_error();
  INFO(text, " in ", message);
  CHECK(status == expected);
  CHECK(message.find(text) != std::string::npos);
}

void check_aborted(coppice_request* request) {
  std::vector<SampleOfC> samples;
  CHECK(finish_request(request, samples) == COPPICE_OK);
  CHECK(samples.at(0).finish == COPPICE_FINISH_ABORT);
}

}  // namespace

TEST_CASE("C engine: a score has the bits of its sample") {
  EngineOfC call;
  coppice_model model{};
  REQUIRE(coppice_engine_model(call.engine, &model) == COPPICE_OK);
  CHECK((std::string(model.family) == "llama" && model.eos.count == 1 && model.eos.data[0] == 2));

  const SampleOfC sample = call.generate().at(1);
  CHECK((sample.ids.size() == 9 && sample.finish == COPPICE_FINISH_LENGTH));
  const coppice_ids completion{sample.ids.data(), 9};
  const coppice_scoring scoring{call.generation.prompt, nullptr, &completion, 1, 0, 2};
  coppice_request* request = nullptr;
  REQUIRE(coppice_score(call.engine, &scoring, &request) == COPPICE_OK);
  const coppice_completion* score = nullptr;
  int64_t count = 0;
  REQUIRE(coppice_request_wait(request, INFINITY, &score, &count) == COPPICE_OK);
  CHECK((!score->sampling_logprobs && score->top_logprobs[16].logprob >= score->logprobs[8]));
  std::vector<SampleOfC> scores;
  REQUIRE(finish_request(request, scores) == COPPICE_OK);
  CHECK(scores.at(0).logprobs == sample.logprobs);
}

TEST_CASE("C engine: EOS ids and stop strings end a sample") {
  const std::string letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJK";
  std::vector<int32_t> offsets(letters.size() + 1);
  for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = static_cast<int32_t>(i);
  coppice_engine_options options{};
  options.token_bytes = letters.data();
  options.token_offsets = offsets.data();
  options.token_count = LlamaOfC::kVocabulary;
  EngineOfC call(LlamaOfC(), options);
  const int32_t eos = 2;
  const float bias = 1000;
  call.generation.bias_ids = {&eos, 1};
  call.generation.biases = &bias;
  const char* stop = "ccc";
  call.generation.stop_strings = &stop;
  call.generation.stop_string_count = 1;
  CHECK(call.generate().at(0).ids == std::vector{2, 2, 2});
  call.generation.ignore_eos = 0;
  const SampleOfC sample = call.generate().at(0);
  CHECK((sample.ids == std::vector{2} && sample.finish == COPPICE_FINISH_STOP));
}

TEST_CASE("C engine: an update is all or nothing") {
  const EngineOfC call;
  const auto before = call.generate();
  LlamaOfC next(2);
  next.values.back()[3] = kNan;
  check_refusal(coppice_engine_update(call.engine, next.get(), nullptr, nullptr), COPPICE_INVALID_MODEL,
                "down_proj.weight holds NaN");
  next.fields.push_back(number_field("rope_theta", 5));
  check_refusal(coppice_engine_update(call.engine, next.get(), nullptr, nullptr), COPPICE_INVALID_MODEL,
                "another model: its ropeFrequencies");
  CHECK(call.generate() == before);

  int32_t version = 0;
  coppice_request* running = call.start_endless();
  coppice_update_options options{COPPICE_ABORT, 0, 0};
  REQUIRE(coppice_engine_update(call.engine, LlamaOfC(2).get(), &options, &version) == COPPICE_OK);
  check_aborted(running);
  CHECK(call.generate() == EngineOfC(LlamaOfC(2)).generate());

  options.partial = 1;
  for (const int half : {0, 1}) {
    LlamaOfC first;
    first.fields.clear();
    first.tensors.erase(first.tensors.begin() + half * 6, first.tensors.begin() + half * 6 + 6);
    REQUIRE(coppice_engine_update(call.engine, first.get(), &options, &version) == COPPICE_OK);
  }
  CHECK((version == 3 && call.generate() == before));
}

TEST_CASE("C engine: an adapter serves its own engine, and requests keep it alive") {
  EngineOfC call;
  const auto bare = call.generate();
  coppice_adapter* adapter = nullptr;
  int32_t version = 0;
  AdapterOfC dora;
  dora.fields.push_back({"use_dora", COPPICE_BOOL, 1, nullptr, nullptr, 0});
  check_refusal(coppice_adapter_load(call.engine, dora.get(), &adapter, nullptr), COPPICE_INVALID_MODEL,
                "use_dora");
  for (const auto& [pattern, problem] :
       {std::pair{"(", "regular expressions"}, {".*k_proj", "PEFT would ignore"}}) {
    AdapterOfC other;
    other.fields.back().string = pattern;
    check_refusal(coppice_adapter_load(call.engine, other.get(), &adapter, nullptr), COPPICE_INVALID_MODEL,
                  problem);
  }
  REQUIRE(coppice_adapter_load(call.engine, AdapterOfC().get(), &adapter, &version) == COPPICE_OK);
  call.generation.adapter = adapter;
  const auto adapted = call.generate();
  CHECK((version == 1 && adapted != bare));

  coppice_request* request = nullptr;
  check_refusal(coppice_generate(EngineOfC().engine, &call.generation, &request), COPPICE_INVALID_ARGUMENT,
                "adapter");
  REQUIRE(coppice_generate(call.engine, &call.generation, &request) == COPPICE_OK);
  coppice_adapter_destroy(adapter);
  std::vector<SampleOfC> samples;
  CHECK((finish_request(request, samples) == COPPICE_OK && samples == adapted));
}

TEST_CASE("C engine: cancelling and closing end requests, which may outlive the engine") {
  coppice_request* orphan = nullptr;
  {
    const EngineOfC call;
    coppice_request* request = call.start_endless();
    const coppice_completion* completions = nullptr;
    int64_t count = 0;
    CHECK(coppice_request_wait(request, 0.001, &completions, &count) == COPPICE_PENDING);
    coppice_request_cancel(request);
    check_aborted(request);
    coppice_request_destroy(call.start_endless());

    orphan = call.start_endless();
    coppice_engine_close(call.engine);
    check_refusal(coppice_generate(call.engine, &call.generation, &request), COPPICE_CLOSED, "closed");
    check_refusal(coppice_engine_update(call.engine, LlamaOfC().get(), nullptr, nullptr), COPPICE_CLOSED,
                  "closed");
  }
  check_aborted(orphan);
}

TEST_CASE("C engine: threads may generate, update and close at once") {
  const EngineOfC call;
  const auto expected = call.generate();
  int mismatches[3] = {};
  std::vector<std::thread> threads;
  for (int& wrong : mismatches) {
    threads.emplace_back([&] {
      for (std::vector<SampleOfC> samples; call.try_generate(samples) == COPPICE_OK; samples.clear()) {
        for (size_t i = 0; i < samples.size(); ++i)
          wrong += static_cast<int>(samples[i].finish != COPPICE_FINISH_ABORT && samples[i] != expected[i]);
      }
    });
  }
  threads.emplace_back([&] {
    for (LlamaOfC same; coppice_engine_update(call.engine, same.get(), nullptr, nullptr) == COPPICE_OK;) {
    }
  });
  for (int i = 0; i < 5; ++i)
    CHECK(coppice_engine_update(call.engine, LlamaOfC().get(), nullptr, nullptr) == COPPICE_OK);
  threads.emplace_back([&] { coppice_engine_close(call.engine); });
  coppice_engine_close(call.engine);
  for (std::thread& thread : threads) thread.join();
  CHECK(mismatches[0] + mismatches[1] + mismatches[2] == 0);
}

TEST_CASE("C engine: a bad checkpoint is refused by name") {
  const std::string path = std::filesystem::temp_directory_path() / ("coppice-" + std::to_string(getpid()));
  std::ofstream(path) << "short";
  const auto refuses = [](coppice_status expected, const char* text,
                          const std::function<void(LlamaOfC&)>& spoil) {
    LlamaOfC model;
    spoil(model);
    coppice_engine* engine = nullptr;
    check_refusal(coppice_engine_load(model.get(), nullptr, &engine), expected, text);
    CHECK(!engine);
  };
  const auto in_file = [](const char* file) {
    return
        [file](LlamaOfC& m) { m.tensors[0] = {"model.norm.weight", "F32", 1, {12}, 48, nullptr, file, 0}; };
  };
  refuses(COPPICE_INVALID_MODEL, "model_type", [](auto& m) { m.fields[0].string = "mamba"; });
  refuses(COPPICE_INVALID_MODEL, "vocab_size", [](auto& m) { m.fields[1].number = kNan; });
  refuses(COPPICE_INVALID_MODEL, "down_proj.weight is missing", [](auto& m) { m.tensors.pop_back(); });
  refuses(COPPICE_INVALID_MODEL, "comes twice", [](auto& m) { m.add("lm_head.weight", 1); });
  refuses(COPPICE_INVALID_MODEL, "shape [12], got [-1]", [](auto& m) { m.tensors[0].shape[0] = -1; });
  refuses(COPPICE_INVALID_MODEL, "48 bytes, got 4", [](auto& m) { m.tensors[0].byte_length = 4; });
  refuses(COPPICE_INVALID_MODEL, "truncated: tensor model.norm.weight", in_file(path.c_str()));
  std::filesystem::remove(path);
  refuses(COPPICE_INVALID_MODEL, path.c_str(), in_file(path.c_str()));
  refuses(COPPICE_INVALID_ARGUMENT, "data or a path", in_file(nullptr));
  refuses(COPPICE_INVALID_ARGUMENT, "config: expected a pointer", [](auto& m) { m.fields.clear(); });
  refuses(COPPICE_INVALID_ARGUMENT, "config[0].string", [](auto& m) { m.fields[0].string = nullptr; });
  refuses(COPPICE_INVALID_ARGUMENT, "config[1].key", [](auto& m) { m.fields[1].key = nullptr; });
  refuses(COPPICE_INVALID_ARGUMENT, "config[1].type", [](auto& m) { m.fields[1].type = 9; });
  refuses(COPPICE_INVALID_ARGUMENT, "32 deep",
          [](auto& m) { m.fields[0] = {"loop", COPPICE_LIST, 0, nullptr, m.fields.data(), 1}; });
  refuses(COPPICE_INVALID_ARGUMENT, "tensors[1].name", [](auto& m) { m.tensors[1].name = nullptr; });
  refuses(COPPICE_INVALID_ARGUMENT, "tensors[1].dimensions", [](auto& m) { m.tensors[1].dimensions = 9; });

  coppice_engine* engine = nullptr;
  const auto refuses_option = [&](const char* text, void (*spoil)(coppice_engine_options&)) {
    coppice_engine_options options{};
    spoil(options);
    check_refusal(coppice_engine_load(LlamaOfC().get(), &options, &engine), COPPICE_INVALID_ARGUMENT, text);
  };
  refuses_option("device", [](auto& o) { o.device = 7; });
  refuses_option("precision", [](auto& o) { o.precision = COPPICE_F16; });
  refuses_option("kv_dtype", [](auto& o) { o.kv_dtype = COPPICE_F64; });
  refuses_option("COPPICE_EXACT on a GPU",
                 [](auto& o) { o.device = COPPICE_CUDA, o.precision = COPPICE_INT8; });
  refuses_option("COPPICE_KV_F32 on a GPU",
                 [](auto& o) { o.device = COPPICE_CUDA, o.kv_dtype = COPPICE_KV_F16; });
  refuses_option("cache_bytes", [](auto& o) { o.cache_bytes = -1; });
  refuses_option("max_sequences", [](auto& o) { o.max_sequences = -1; });
  refuses_option("max_step_tokens", [](auto& o) { o.max_step_tokens = INT32_MAX; });
  refuses_option("token_count", [](auto& o) { o.token_count = 5; });
  refuses_option("token_offsets", [](auto& o) { o.token_count = LlamaOfC::kVocabulary; });
  check_refusal(coppice_engine_load(nullptr, nullptr, &engine), COPPICE_INVALID_ARGUMENT, "checkpoint");
}

TEST_CASE(
    "C engine: each precision and KV type is a model of its own, and the default KV follows the precision") {
  const auto generate = [](int32_t precision, int32_t kv_dtype) {
    coppice_engine_options options{};
    options.precision = precision;
    options.kv_dtype = kv_dtype;
    return EngineOfC(LlamaOfC(), options).generate();
  };
  std::vector<std::vector<SampleOfC>> seen;
  for (const int32_t precision : std::initializer_list<int32_t>{COPPICE_EXACT, COPPICE_BF16, COPPICE_INT8}) {
    for (const int32_t kv_dtype : {COPPICE_KV_F32, COPPICE_KV_F16, COPPICE_KV_BF16, COPPICE_KV_INT8}) {
      const std::vector<SampleOfC> samples = generate(precision, kv_dtype);
      for (const auto& other : seen) CHECK(samples != other);
      seen.push_back(samples);
      if (kv_dtype == (precision == COPPICE_EXACT ? COPPICE_KV_F32 : COPPICE_KV_F16))
        CHECK(samples == generate(precision, COPPICE_KV_DEFAULT));
    }
  }
}

TEST_CASE("C engine: the limits of a step and speculation change no result") {
  coppice_engine_options options{};
  options.max_sequences = 1;
  options.max_step_tokens = 2;
  options.no_speculation = 1;
  CHECK(EngineOfC(LlamaOfC(), options).generate() == EngineOfC().generate());
}

TEST_CASE("C engine: a bad request is refused by name") {
  EngineOfC call;
  const coppice_generation good = call.generation;
  const auto refuses = [&](const char* text, const std::function<void(coppice_generation&)>& spoil,
                           coppice_status expected = COPPICE_INVALID_ARGUMENT) {
    spoil(call.generation = good);
    std::vector<SampleOfC> samples;
    check_refusal(call.try_generate(samples), expected, text);
  };
  const std::vector<int32_t> many(100'001, 1);
  const int32_t outside = LlamaOfC::kVocabulary;
  const float biases[] = {1, 2};
  refuses("prompt.data", [](auto& g) { g.prompt.data = nullptr; });
  refuses("prompt.count", [](auto& g) { g.prompt.count = -1; });
  refuses("at least one token", [](auto& g) { g.prompt.count = 0; });
  refuses("outside the vocabulary", [&](auto& g) { g.prompt = {&outside, 1}; });
  refuses("outside the vocabulary", [&](auto& g) { g.stop_ids = {&outside, 1}; });
  refuses(
      "context length", [&](auto& g) { g.prompt = {many.data(), std::ssize(many)}; }, COPPICE_CONTEXT_LENGTH);
  refuses("n: ", [](auto& g) { g.n = INT32_MAX; });
  refuses("max_tokens", [](auto& g) { g.max_tokens = -1; });
  refuses("temperature", [](auto& g) { g.sampling.temperature = kNan; });
  refuses("position", [](auto& g) { g.sampling.position = 1; });
  refuses("repetition_penalty", [](auto& g) { g.repetition_penalty = 0; });
  refuses("presence_penalty", [](auto& g) { g.presence_penalty = kNan; });
  refuses("biases", [&](auto& g) { g.bias_ids = {many.data(), 1}; });
  refuses("each id once", [&](auto& g) { g.bias_ids = {many.data(), 2}, g.biases = biases; });
  refuses("stop_strings", [](auto& g) { g.stop_string_count = 1; });
  refuses("topLogprobs", [](auto& g) { g.top_logprobs = -1; });

  coppice_request* request = nullptr;
  check_refusal(coppice_generate(nullptr, &good, &request), COPPICE_INVALID_ARGUMENT, "engine");
  check_refusal(coppice_score(call.engine, nullptr, &request), COPPICE_INVALID_ARGUMENT, "scoring");
  std::vector<SampleOfC> samples;
  check_refusal(finish_request(nullptr, samples), COPPICE_INVALID_ARGUMENT, "request");
}

}  // namespace coppice::test
