#include <atomic>
#include <thread>

#include "engine/engine.h"
#include "support.h"
#include "tiny_model.h"

namespace coppice::test {
namespace {

std::unique_ptr<Request> update_to(Weights weights, int version) {
  auto request = std::make_unique<Request>();
  request->id = 1000 + version;
  request->kind = Request::Kind::kUpdate;
  request->weights = std::make_shared<Weights>(std::move(weights));
  request->version = version;
  return request;
}

std::unique_ptr<Request> score_of(const std::vector<int>& prompt, const std::vector<int>& tokens) {
  auto request = generation(2, prompt, 1, 0);
  request->kind = Request::Kind::kScore;
  request->sequences[0].tokens = tokens;
  return request;
}

// Two samples with an adapter and a penalty beside a plain score, through an update of all but the embedding.
void check_update(const Device& device, int steps_before) {
  const ModelSpec spec = tiny_spec();
  const std::vector<int> prompt(21, 3);
  const std::vector<int> scored(9, 4);
  const auto stager = device.make();
  const auto adapter = std::make_shared<Adapter>(load_adapter(*stager, spec, tiny_adapter(7)));
  const auto loop = tiny_loop(device.make(), 5, {16, 4});

  auto sampling = generation(1, prompt, 2, 4);
  sampling->adapter = adapter;
  sampling->version = 1;
  sampling->edits.presence_penalty = 1;
  loop->submit(std::move(sampling));
  loop->submit(score_of(prompt, scored));
  for (int step = 0; step < steps_before; ++step) loop->step();
  WeightSources next = tiny_weights(6);
  next["embedding"][0].read = {};
  loop->submit(update_to(load_weights(*stager, spec, next, {{}, loop->weights().get()}), 2));
  for (; !loop->idle(); loop->verify()) loop->step();

  const std::unique_ptr<StepLoop> judges[] = {tiny_loop(device.make(), 5), tiny_loop(device.make(), 5)};
  next["embedding"] = tiny_weights(5)["embedding"];
  run_alone(*judges[1], update_to(load_weights(*stager, spec, next), 2));
  for (const auto& request : loop->take_finished()) {
    REQUIRE_FALSE(request->error.has_value());
    for (const Sequence& sequence : request->sequences) {
      std::vector<float> expected[2];
      for (int judge = 0; judge < 2; ++judge) {
        auto score = score_of(prompt, sequence.tokens);
        score->adapter = request->adapter;
        score->version = request->version;
        expected[judge] = run_alone(*judges[judge], std::move(score))->sequences[0].logprobs;
      }
      for (size_t t = 0; t < sequence.tokens.size(); ++t) {
        CHECK(sequence.logprobs[t] == expected[sequence.versions[t] == 2 ? 1 : 0][t]);
      }
      CHECK(expected[0] != expected[1]);
      if (!request->adapter) CHECK(sequence.versions.front() == sequence.versions.back());
    }
  }
  CHECK(loop->stats().held_blocks == 0);
}

TEST_CASE("whenever an update comes, each token has the logprob of its version") {
  for (int steps = 0; steps < 7; ++steps) check_update(best_cpu(2), steps);
  if (!cuda_devices().empty()) check_update(cuda_devices()[0], 3);
}

TEST_CASE("weights may be staged on one thread while the engine runs on its own") {
  std::atomic<int> finished{0};
  Engine engine(tiny_loop(best_cpu(2).make(), 32), [&](std::unique_ptr<Request> request) {
    if (!request->is_progress) ++finished;
  });
  WeightSources kept = tiny_weights(6);
  kept["embedding"][0].read = {};
  for (int version = 1; version <= 6; ++version) {
    auto work = generation(version, {1, 2, 3}, 3, 20);
    work->streams = true;
    engine.submit(std::move(work));
    const std::shared_ptr<const Weights> current = engine.weights();
    auto update =
        update_to(load_weights(*best_cpu(2).make(), tiny_spec(), kept, {{}, current.get()}), version);
    update->in_flight = static_cast<InFlight>(version % 3);
    engine.submit(std::move(update));
  }
  while (finished < 12) std::this_thread::yield();
  CHECK(engine.stats().held_blocks == 0);
}

}  // namespace
}  // namespace coppice::test
