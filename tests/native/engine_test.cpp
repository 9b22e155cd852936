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
  Traffic(uint64_t seed, int max_length, std::unique_ptr<Backend> backend)
      : random_(seed), max_length_(max_length), reference_(tiny_loop(std::move(backend), 32)) {}

  std::unique_ptr<Request> next() {
    std::vector<int> text = texts_[random_() % texts_.size()];
    text.resize(between(random_, 0, static_cast<int>(text.size())));
    for (int extra = between(random_, 0, 1) * between(random_, 0, 40); extra > 0 || text.size() < 2;
         --extra) {
      text.push_back(between(random_, 0, 2));
    }
    text.resize(std::min<int>(static_cast<int>(text.size()), max_length_ - 1));

    const uint64_t id = expected_.size();
    const bool scoring = random_() % 4 == 0;
    const int prompt_length =
        scoring ? between(random_, 1, static_cast<int>(text.size()) - 1) : static_cast<int>(text.size());
    const int max_tokens = std::min(between(random_, 1, 24), max_length_ - prompt_length);
    const float temperature = random_() % 2 == 0 ? 0.3F : 1;
    const auto make = [&](int first, int count) {
      auto request = generation(id, {text.begin(), text.begin() + prompt_length}, count, max_tokens);
      request->knobs = {temperature, 0, 0.9F, 0};
      request->first_stream = first;
      request->stop_tokens = {7};
      if (!scoring) return request;
      request->kind = Request::Kind::kScore;
      for (int i = 0; i < count; ++i) {
        request->sequences[i].tokens.assign(text.begin() + prompt_length, text.end());
        request->sequences[i].tokens.push_back(first + i);
      }
      return request;
    };
    const int count = between(random_, 1, 4);
    expected_.emplace_back();
    for (int i = 0; i < count; ++i) {
      auto clear = std::make_unique<Request>();
      clear->kind = Request::Kind::kClearCache;
      run_alone(*reference_, std::move(clear));
      expected_.back().push_back(run_alone(*reference_, make(i, 1))->sequences[0]);
    }
    const std::vector<int>& added = expected_.back().back().tokens;
    auto request = make(0, count);
    texts_.push_back(request->prompt);
    texts_.back().insert(texts_.back().end(), added.begin(), added.end());
    return request;
  }

  void check(const Request& request) const {
    REQUIRE_FALSE(request.error.has_value());
    for (size_t i = 0; i < request.sequences.size(); ++i) {
      const Sequence& actual = request.sequences[i];
      Sequence expected = expected_[request.id][i];
      if (actual.finish == Finish::kAbort) {
        if (request.kind == Request::Kind::kScore) continue;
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
  std::vector<std::vector<Sequence>> expected_;
};

// Random requests and aborts, under random limits.
SchedulerCounts check_schedule(uint64_t seed, int requests, int blocks, std::unique_ptr<Backend> backend,
                               std::unique_ptr<Backend> reference) {
  INFO("seed ", seed);
  Random random(seed);
  const auto loop = tiny_loop(std::move(backend), blocks, {between(random, 1, 70), between(random, 1, 12)});
  Traffic traffic(seed, std::min(150, blocks * kBlockTokens), std::move(reference));
  int submitted = 0;
  int finished = 0;
  while (submitted < requests || !loop->idle()) {
    for (; submitted < requests && random() % 3 == 0; ++submitted) loop->submit(traffic.next());
    if (random() % 25 == 0) loop->abort(between(random, 0, submitted));
    loop->step();
    loop->verify();
    for (const auto& request : loop->take_finished()) {
      traffic.check(*request);
      ++finished;
    }
  }
  const EngineStats stats = loop->stats();
  CHECK(finished == requests);
  CHECK(stats.held_blocks == 0);
  CHECK(stats.idle_blocks + stats.free_blocks == blocks);
  return stats.counts;
}

TEST_CASE("no schedule changes a bit, and the books balance after every step") {
  int64_t preemptions = 0;
  int64_t recomputed = 0;
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const SchedulerCounts counts =
        check_schedule(seed, 12, static_cast<int>(seed % 14) + 1,
                       best_backend(static_cast<int>(seed % 3) + 1), best_backend(1));
    preemptions += counts.preemptions;
    recomputed += counts.recomputed_tokens;
  }
  CHECK(preemptions > 10);
  CHECK(recomputed > 10);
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
  CHECK_THROWS_WITH(cuda_devices()[0].make()->prepare({}, {1, 1, 1024}), doctest::Contains("use 'cpu'"));
}

TEST_CASE("a shared prefill survives the abort of its first requester") {
  const auto loop = tiny_loop(best_backend(1), 32, {20, 8});
  const std::vector<int> prompt(90, 3);
  loop->submit(generation(1, prompt, 1, 5));
  loop->submit(generation(2, prompt, 1, 5));
  loop->step();
  loop->step();
  loop->abort(1);
  while (!loop->idle()) loop->step();
  const auto finished = loop->take_finished();
  CHECK(finished.at(0)->sequences[0].finish == Finish::kAbort);
  CHECK(loop->stats().counts.prefilled_tokens == 90);
  const auto alone = run_alone(*tiny_loop(best_backend(1), 32), generation(3, prompt, 1, 5));
  CHECK(same_bits(finished.at(1)->sequences[0].logprobs, alone->sequences[0].logprobs));
}

TEST_CASE("the leaf that has been idle for longest is evicted first") {
  const auto loop = tiny_loop(best_backend(1), 4);
  const auto cached_of = [&](int token, int length) {
    const int64_t before = loop->stats().counts.cached_tokens;
    run_alone(*loop, generation(1, std::vector<int>(length, token), 1, 1));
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
    auto request = generation(1, std::vector<int>(70, 4), 1, 30);
    request->knobs.top_p = 0.9F;
    return run_alone(*tiny_loop(cpu::make_backend(set, 2), 16), std::move(request))->sequences[0].logprobs;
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
  std::vector<std::unique_ptr<Request>> requests(kRequests);
  for (auto& request : requests) request = traffic.next();
  std::vector<std::unique_ptr<Request>> finished;
  std::atomic<int> finished_count{0};
  Engine engine(tiny_loop(best_backend(3), 12), [&](std::unique_ptr<Request> request) {
    finished.push_back(std::move(request));
    ++finished_count;
  });
  const auto submit_half = [&](int first) {
    for (int id = first; id < kRequests; id += 2) {
      engine.submit(std::move(requests[id]));
      if (id % 5 == 0) engine.abort(id / 2);
      engine.stats();
    }
  };
  std::thread other(submit_half, 1);
  submit_half(0);
  other.join();
  while (finished_count < kRequests) std::this_thread::yield();
  for (const auto& request : finished) traffic.check(*request);
  CHECK(engine.stats().held_blocks == 0);
}

TEST_CASE("an engine may be destroyed with work in flight") {
  std::atomic<int> finished{0};
  {
    Engine engine(tiny_loop(best_backend(2), 32), [&](std::unique_ptr<Request>) { ++finished; });
    engine.submit(generation(1, {1, 2, 3}, 4096, 390));
    while (engine.stats().steps == 0) std::this_thread::yield();
  }
  CHECK(finished == 0);
}

}  // namespace
}  // namespace coppice::test
