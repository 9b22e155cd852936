#include "tiny_model.h"

#include <string>

namespace coppice::test {

namespace {

// Returns add(name, rows, cols, deviation).
auto tensor_adder(WeightSources& sources, Random& random) {
  return [&](const std::string& name, int rows, int cols, float deviation) {
    const auto bytes =
        encode(normals(random, static_cast<size_t>(rows) * cols, deviation), DType::kBf16).bytes;
    const auto read = [bytes](size_t offset, std::span<std::byte> out) {
      std::memcpy(out.data(), &bytes[offset], out.size());
    };
    sources[name].push_back({name, DType::kBf16, rows, cols, false, read});
  };
}

}  // namespace

ModelSpec tiny_spec(int window) {
  const LayerSpec windowed{{4, 2, 6, 0.3F, window, 1, true}, {35, ActivationKind::kGeglu}, true};
  const LayerSpec plain{{4, 2, 6, AttentionSpec::default_scale(6), 0, 0}, {35, ActivationKind::kSwiglu}};
  return {.vocab_size = kTinyVocabulary,
          .hidden_size = 21,
          .context_length = 400,
          .embedding_scale = 1.5F,
          .rope_tables = {{1, 0.1F, 0.01F}, {0.7F, 0.2F, 0.05F}},
          .norm = {NormKind::kRms, 1e-5F, 1},
          .layers = {windowed, plain},
          .heads = {{"head", kTinyVocabulary, true}},
          .numerics = {}};
}

WeightSources tiny_weights(uint64_t seed) {
  const ModelSpec spec = tiny_spec();
  Random random(seed);
  WeightSources sources;
  const auto add = tensor_adder(sources, random);
  const auto add_norm = [&](const std::string& name, int width) {
    add(name + "Norm.weight", 1, width, 0.3F);
  };
  add("embedding", spec.vocab_size, spec.hidden_size, 0.4F);
  add_norm("final", spec.hidden_size);
  for (int index = 0; index < spec.layer_count(); ++index) {
    const auto& [attention, mlp, has_output_norms] = spec.layers[index];
    const std::string layer = "layers." + std::to_string(index) + ".";
    add(layer + "qkv.weight", attention.qkv_size(), spec.hidden_size, 0.3F);
    add(layer + "attentionOut.weight", spec.hidden_size, attention.query_size(), 0.3F);
    add(layer + "mlpIn.weight", mlp.in_size(), spec.hidden_size, 0.2F);
    add(layer + "mlpOut.weight", spec.hidden_size, mlp.size, 0.2F);
    for (const char* name : {"attention", "mlp", "attentionOut", "mlpOut"})
      add_norm(layer + name, spec.hidden_size);
    for (const char* name : {"query", "key"}) add_norm(layer + name, attention.head_dim);
  }
  return sources;
}

WeightSources tiny_adapter(uint64_t seed) {
  const ModelSpec spec = tiny_spec();
  Random random(seed);
  WeightSources sources;
  const auto add = tensor_adder(sources, random);
  add("layers.0.qkv.down", 3, spec.hidden_size, 0.3F);
  add("layers.0.qkv.up", spec.layers[0].attention.qkv_size(), 3, 0.3F);
  add("layers.0.mlpIn.down", 2, spec.hidden_size, 0.3F);
  add("layers.0.mlpIn.up", spec.layers[0].mlp.in_size(), 2, 0.3F);
  add("layers.1.mlpOut.down", 1, spec.layers[0].mlp.size, 0.3F);
  add("layers.1.mlpOut.up", spec.hidden_size, 1, 0.3F);
  return sources;
}

std::unique_ptr<StepLoop> tiny_loop(std::unique_ptr<Backend> backend, int blocks, SchedulerLimits limits,
                                    const ModelSpec& spec) {
  const size_t cache_bytes = backend->kv_block_bytes(spec.kv_shape()) * blocks;
  return std::make_unique<StepLoop>(std::move(backend), spec, tiny_weights(5),
                                    EngineOptions{cache_bytes, limits, {}, Speculation::kOff});
}

GenerateRequest generation(std::vector<int> prompt, int samples, int max_tokens) {
  GenerateRequest request;
  request.prompt = std::move(prompt);
  request.samples = samples;
  request.max_tokens = max_tokens;
  return request;
}

ScoreRequest scoring(std::vector<int> prompt, std::vector<std::vector<int>> completions) {
  ScoreRequest request;
  request.prompt = std::move(prompt);
  request.completions = std::move(completions);
  return request;
}

std::vector<Completion> completions_in(const Event& event) {
  if (const auto* error = std::get_if<Error>(&event.body)) throw Error(*error);
  if (std::holds_alternative<Done>(event.body)) return {};
  return std::get<Completions>(event.body).items;
}

std::vector<Completion> run_alone(StepLoop& loop, Request request) {
  loop.submit(0, std::move(request));
  while (!loop.idle()) loop.step();
  return completions_in(loop.take_events().at(0));
}

}  // namespace coppice::test
