#include <atomic>
#include <cmath>
#include <numeric>
#include <thread>

#include "engine/engine.h"
#include "model/weight_loader.h"
#include "support.h"
#include "tiny_model.h"

namespace coppice::test {
namespace {

UpdateRequest update_to(Weights weights, int version) {
  return {std::make_shared<Weights>(std::move(weights)), version};
}

// Two samples with an adapter and a penalty beside a plain score, through an update of all but two tensors.
void check_update(const Device& device, int steps_before) {
  const ModelSpec spec = tiny_spec();
  const std::vector<int> prompt(21, 3);
  const std::vector<int> scored(9, 4);
  const auto stager = device.make();
  const auto adapter = std::make_shared<Adapter>(load_adapter(*stager, spec, tiny_adapter(7)));
  const auto loop = tiny_loop(device.make(), 5, {16, 4});

  constexpr RequestId kSampling = 1;
  GenerateRequest sampling = generation(prompt, 2, 4);
  sampling.adapter = adapter;
  sampling.adapter_version = 1;
  sampling.edits.presence_penalty = 1;
  loop->submit(kSampling, sampling);
  loop->submit(2, scoring(prompt, {scored}));
  for (int step = 0; step < steps_before; ++step) loop->step();
  WeightSources next = tiny_weights(6);
  const char* const kept[] = {"embedding", "finalNorm.weight"};
  for (const char* name : kept) next[name][0].read = {};
  loop->submit(3, update_to(load_weights(*stager, spec, next, {{}, loop->weights().get()}), 2));
  for (; !loop->idle(); loop->verify()) loop->step();

  const std::unique_ptr<StepLoop> judges[] = {tiny_loop(device.make(), 5), tiny_loop(device.make(), 5)};
  for (const char* name : kept) next[name] = tiny_weights(5)[name];
  run_alone(*judges[1], update_to(load_weights(*stager, spec, next), 2));
  for (const Event& event : loop->take_events()) {
    for (const Completion& sequence : completions_in(event)) {
      ScoreRequest score = scoring(prompt, {sequence.tokens});
      if (event.id == kSampling) static_cast<ModelInput&>(score) = static_cast<const ModelInput&>(sampling);
      const std::vector<float> expected[] = {run_alone(*judges[0], score)[0].logprobs,
                                             run_alone(*judges[1], score)[0].logprobs};
      for (size_t t = 0; t < sequence.tokens.size(); ++t) {
        CHECK(sequence.logprobs[t] == expected[sequence.versions[t] == 2 ? 1 : 0][t]);
      }
      CHECK(expected[0] != expected[1]);
      if (!score.adapter) CHECK(sequence.versions.front() == sequence.versions.back());
    }
  }
  CHECK(loop->stats().held_blocks == 0);
}

TEST_CASE("whenever an update comes, each token has the logprob of its version") {
  for (int steps = 0; steps < 7; ++steps) check_update(best_cpu(2), steps);
  if (!cuda_devices().empty()) check_update(cuda_devices()[0], 3);
}

TEST_CASE("threads load, keep and check a matrix of several slabs") {
  constexpr int kCols = 201;
  constexpr int kFirstRows = 7;  // so that slabs share panels
  constexpr int kRows = 2800;
  std::vector<float> values(size_t{kRows} * kCols);
  std::iota(values.begin(), values.end(), 0.0F);
  const auto part = [&](int first, int rows) {
    const auto bytes = std::as_bytes(std::span(values).subspan(size_t{kCols} * first));
    return TensorSource{"part", DType::kF32, rows, kCols, false, memory_reader(bytes)};
  };
  WeightSources sources{{"table", {part(0, kFirstRows), part(kFirstRows, kRows - kFirstRows)}}};
  const auto backend = best_cpu(3).make();
  std::vector<Buffer> memory;
  const auto load = [&](const TensorsByName* current) {
    memory.push_back(backend->allocate(backend->packed_bytes(DType::kF32, kRows, kCols)));
    WeightLoader loader(*backend, sources, {{}, current, true}, memory.back().get());
    return loader.matrix("table", kRows, kCols, Precision::kExact);
  };
  const TensorsByName loaded{{"table", load(nullptr)}};
  values.back() = NAN;
  CHECK_THROWS_WITH(load(nullptr), "tensor part holds NaN or infinity");
  values.back() = static_cast<float>(values.size() - 1);

  sources["table"][1].read = {};
  std::vector<int> ids(kRows);
  std::iota(ids.begin(), ids.end(), 0);
  std::vector<float> found(values.size());
  backend->embed(load(&loaded), ids.data(), 1, {found.data(), kRows, kCols, kCols}, Write::kStore);
  CHECK(std::ranges::equal(found, values));
}

TEST_CASE("weights may be staged on one thread while the engine runs on its own") {
  std::atomic<int> finished{0};
  Engine engine(tiny_loop(best_cpu(2).make(), 32), [&](const Event& event) {
    if (event.is_final()) ++finished;
  });
  WeightSources kept = tiny_weights(6);
  kept["embedding"][0].read = {};
  for (int version = 1; version <= 6; ++version) {
    auto work = generation({1, 2, 3}, 3, 20);
    work.reports_progress = true;
    engine.submit(version, std::move(work));
    const std::shared_ptr<const Weights> current = engine.weights();
    auto update =
        update_to(load_weights(*best_cpu(2).make(), tiny_spec(), kept, {{}, current.get()}), version);
    update.in_flight = static_cast<InFlight>(version % 3);
    engine.submit(1000 + version, std::move(update));
  }
  while (finished < 12) std::this_thread::yield();
  CHECK(engine.stats().held_blocks == 0);
}

}  // namespace
}  // namespace coppice::test
