#include "engine/engine.h"

#include <algorithm>
#include <atomic>
#include <string_view>

#include "kernels/cpu/cpu_backend.h"
#include "support.h"
#include "tiny_model.h"

namespace coppice::test {
namespace {

std::unique_ptr<Backend> best_backend(int threads) { return best_cpu(threads).make(); }

// Requests whose prompts fork from each other's prompts and samples, with what each gives in a cold cache,
// one sequence at a time.
class Traffic {
 public:
  Traffic(uint64_t seed, int max_length, std::unique_ptr<Backend> backend,
          const ModelSpec& spec = tiny_spec())
      : random_(seed), max_length_(max_length), reference_(tiny_loop(std::move(backend), 32, {}, spec)) {}

  // Its id is the number of earlier ones.
  Request next() {
    std::vector<int> text = texts_[random_() % texts_.size()];
    text.resize(between(random_, 0, static_cast<int>(text.size())));
    for (int extra = between(random_, 0, 1) * between(random_, 0, 40); extra > 0 || text.size() < 2;
         --extra) {
      text.push_back(between(random_, 0, 2));
    }
    text.resize(std::min<int>(static_cast<int>(text.size()), max_length_ - 1));

    const bool scores = random_() % 4 == 0;
    const int prompt_length =
        scores ? between(random_, 1, static_cast<int>(text.size()) - 1) : static_cast<int>(text.size());
    const int max_tokens = std::min(between(random_, 1, 24), max_length_ - prompt_length);
    const float temperature = random_() % 2 == 0 ? 0.3F : 1;
    const float penalty = random_() % 3 == 0 ? 0.5F : 0;
    const std::vector<int> prompt(text.begin(), text.begin() + prompt_length);
    const auto make = [&](int first, int count) -> Request {
      if (scores) {
        ScoreRequest request = scoring(prompt, {});
        request.temperature = temperature;
        for (int i = 0; i < count; ++i) {
          request.completions.emplace_back(text.begin() + prompt_length, text.end()).push_back(first + i);
        }
        return request;
      }
      GenerateRequest request = generation(prompt, count, max_tokens);
      request.sampling = {temperature, 0, 0.9F, 0};
      request.edits.frequency_penalty = penalty;
      request.first_stream = first;
      request.stop_tokens = {7};
      return request;
    };
    const int count = between(random_, 1, 4);
    scores_.push_back(scores);
    expected_.emplace_back();
    for (int i = 0; i < count; ++i) {
      run_alone(*reference_, ClearCacheRequest{});
      expected_.back().push_back(run_alone(*reference_, make(i, 1))[0]);
    }
    const std::vector<int>& added = expected_.back().back().tokens;
    texts_.push_back(prompt);
    texts_.back().insert(texts_.back().end(), added.begin(), added.end());
    return make(0, count);
  }

  void check(const Event& event) const {
    const auto* error = std::get_if<Error>(&event.body);
    if (scores_[event.id] && error && std::string_view(error->code()) == "ABORTED") return;
    for (const Completion& actual : completions_in(event)) {
      Completion expected = expected_[event.id][actual.index];
      if (actual.finish == Finish::kAbort) {
        expected.tokens.resize(actual.tokens.size());
        expected.logprobs.resize(actual.tokens.size());
        expected.entropy.resize(actual.tokens.size());
      }
      REQUIRE(actual.tokens == expected.tokens);
      REQUIRE(same_bits(actual.logprobs, expected.logprobs));
      REQUIRE(same_bits(actual.entropy, expected.entropy));
    }
  }

 private:
  Random random_;
  int max_length_;
  std::unique_ptr<StepLoop> reference_;
  std::vector<std::vector<int>> texts_ = {{}};
  std::vector<std::vector<Completion>> expected_;
  std::vector<bool> scores_;
};

// Misleads the forecast, so that the cache overflows.
void teach_short_samples(StepLoop& loop) {
  GenerateRequest request = generation({1}, 16, 2);
  for (int token = 0; token < kTinyVocabulary; ++token) request.stop_tokens.push_back(token);
  run_alone(loop, request);
}

// Random requests and aborts, under random limits.
SchedulerCounts check_schedule(uint64_t seed, int requests, int blocks, std::unique_ptr<Backend> backend,
                               std::unique_ptr<Backend> reference, Numerics numerics = {},
                               Speculation speculation = Speculation::kOff) {
  INFO("seed ", seed);
  Random random(seed);
  ModelSpec spec = tiny_spec();
  spec.numerics = numerics;
  const EngineOptions options{backend->kv_block_bytes(spec.kv_shape()) * blocks,
                              {between(random, 1, 70), between(random, 1, 12)},
                              {},
                              speculation};
  const auto loop = std::make_unique<StepLoop>(std::move(backend), spec, tiny_weights(5), options);
  Traffic traffic(seed, std::min(150, blocks * kBlockTokens), std::move(reference), spec);
  teach_short_samples(*loop);
  int submitted = 0;
  int finished = 0;
  while (submitted < requests || !loop->idle()) {
    for (; submitted < requests && random() % 3 == 0; ++submitted) loop->submit(submitted, traffic.next());
    if (random() % 25 == 0) loop->abort(between(random, 0, submitted));
    loop->step();
    loop->verify();
    for (const Event& event : loop->take_events()) {
      traffic.check(event);
      ++finished;
    }
  }
  const EngineStats stats = loop->stats();
  CHECK(finished == requests);
  CHECK(stats.held_blocks == 0);
  CHECK(stats.idle_blocks + stats.free_blocks == blocks);
  return stats.counts;
}

TEST_CASE("no schedule changes a bit at any precision or KV type, and the books balance after every step") {
  constexpr Precision kPrecisions[] = {Precision::kExact, Precision::kBf16, Precision::kInt8};
  constexpr KvDType kKvDTypes[] = {KvDType::kF32, KvDType::kF16, KvDType::kBf16, KvDType::kInt8};
  constexpr Speculation kSpeculations[] = {Speculation::kAlways, Speculation::kOff,
                                           Speculation::kWhereItPays};
  constexpr int kThreads[] = {1, 2, 3, 1, 2, 7, 3, 1, 2, 3, 64};
  int64_t preemptions = 0;
  int64_t recomputed = 0;
  int64_t accepted = 0;
  for (int seed = 0; seed < 48; ++seed) {
    const SchedulerCounts counts = check_schedule(
        seed, 12, seed % 14 + 1, best_backend(kThreads[seed % std::size(kThreads)]), best_backend(1),
        {kPrecisions[seed % 3], kKvDTypes[seed % 4]}, kSpeculations[seed / 12 % 3]);
    preemptions += counts.preemptions;
    recomputed += counts.recomputed_tokens;
    accepted += counts.accepted_tokens;
  }
  CHECK(preemptions > 10);
  CHECK(recomputed > 10);
  CHECK(accepted > 10);
}

TEST_CASE("no schedule changes a bit on a GPU either" * doctest::skip(cuda_devices().empty())) {
  for (const Device& device : cuda_devices()) {
    INFO("on ", device.name);
    int64_t preemptions = 0;
    for (uint64_t seed = 0; seed < 8 && preemptions == 0; ++seed) {
      preemptions = check_schedule(seed, 6, 3, device.make(), device.make()).preemptions;
    }
    CHECK(preemptions > 0);
  }
}

TEST_CASE("a GPU refuses heads that its shared memory cannot hold" * doctest::skip(cuda_devices().empty())) {
  const std::vector<int> windows = {0};
  CHECK_THROWS_WITH(cuda_devices()[0].make()->prepare({}, {1, 1, 1024}, windows),
                    doctest::Contains("use 'cpu'"));
}

TEST_CASE("a shared prefill survives the abort of its first requester") {
  const auto loop = tiny_loop(best_backend(1), 32, {20, 8});
  const std::vector<int> prompt(90, 3);
  loop->submit(1, generation(prompt, 1, 5));
  loop->submit(2, generation(prompt, 1, 5));
  loop->step();
  loop->step();
  loop->abort(1);
  while (!loop->idle()) loop->step();
  const auto finished = loop->take_events();
  CHECK(completions_in(finished.at(0))[0].finish == Finish::kAbort);
  CHECK(loop->stats().counts.prefilled_tokens == 90);
  const auto alone = run_alone(*tiny_loop(best_backend(1), 32), generation(prompt, 1, 5));
  CHECK(same_bits(completions_in(finished.at(1))[0].logprobs, alone[0].logprobs));
}

TEST_CASE("a step request runs held work that far, and then pauses") {
  const auto loop = tiny_loop(best_backend(1), 32);
  run_alone(*loop, PauseRequest{});
  loop->submit(1, generation({1, 2, 3}, 2, 20));
  CHECK(loop->idle());
  run_alone(*loop, StepRequest{3});
  CHECK(loop->stats().generated_tokens == 6);
  CHECK(run_alone(*loop, StepRequest{100}).at(1).tokens.size() == 20);
}

TEST_CASE("the leaf that has been idle for longest is evicted first") {
  const auto loop = tiny_loop(best_backend(1), 4);
  const auto cached_of = [&](int token, int length) {
    const int64_t before = loop->stats().counts.cached_tokens;
    run_alone(*loop, generation(std::vector<int>(length, token), 1, 1));
    return loop->stats().counts.cached_tokens - before;
  };
  CHECK(cached_of(1, 32) == 0);
  CHECK(cached_of(2, 32) == 0);
  CHECK(cached_of(1, 32) == 31);
  CHECK(cached_of(3, 16) == 0);
  CHECK(cached_of(1, 32) == 31);
  CHECK(cached_of(2, 32) == 16);
}

TEST_CASE("instruction sets with an FMA agree to the bit, and the portable one closely") {
  const auto run_on = [](const cpu::InstructionSet& set) {
    auto request = generation(std::vector<int>(70, 4), 1, 30);
    request.sampling.top_p = 0.9F;
    return run_alone(*tiny_loop(cpu::make_backend(set, 2), 16), request)[0].logprobs;
  };
  const std::vector<float> best = run_on(cpu::find_instruction_set(""));
  for (const cpu::InstructionSet& set : cpu::available_instruction_sets()) {
    const std::vector<float> logprobs = run_on(set);
    for (size_t i = 0; i < best.size(); ++i) {
      check_close(logprobs.at(i), best[i], std::string_view(set.name) == "portable" ? 1e-4 : 0);
    }
  }
}

TEST_CASE("threads may submit, abort and read stats at once") {
  constexpr int kRequests = 24;
  Traffic traffic(1, 100, best_backend(1));
  std::vector<Request> requests(kRequests);
  for (auto& request : requests) request = traffic.next();
  std::vector<Event> finished;
  std::atomic<int> finished_count{0};
  Engine engine(tiny_loop(best_backend(3), 12), [&](Event event) {
    finished.push_back(std::move(event));
    ++finished_count;
  });
  const auto submit_half = [&](int first) {
    for (int id = first; id < kRequests; id += 2) {
      engine.submit(id, std::move(requests[id]));
      if (id % 5 == 0) engine.abort(id / 2);
      engine.stats();
    }
  };
  std::thread other(submit_half, 1);
  submit_half(0);
  other.join();
  while (finished_count < kRequests) std::this_thread::yield();
  for (const Event& event : finished) traffic.check(event);
  CHECK(engine.stats().held_blocks == 0);
}

TEST_CASE("an engine may be destroyed with work in flight") {
  std::atomic<int> finished{0};
  {
    Engine engine(tiny_loop(best_backend(2), 32), [&](const Event&) { ++finished; });
    engine.submit(1, generation({1, 2, 3}, 4096, 390));
    while (engine.stats().steps == 0) std::this_thread::yield();
  }
  CHECK(finished == 0);
}

}  // namespace
}  // namespace coppice::test
