#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "engine/speculator.h"
#include "support.h"
#include "tiny_model.h"

namespace coppice::test {
namespace {

constexpr KvDType kDraftKvTypes[] = {KvDType::kF32, KvDType::kF16, KvDType::kBf16, KvDType::kInt8};

// The tiny model, in which token i is the letter 'a' + i.
std::unique_ptr<StepLoop> lettered_loop(const Device& device, Speculation speculation, int blocks,
                                        SchedulerLimits limits = {}, const ModelSpec& spec = tiny_spec(),
                                        const WeightSources& weights = tiny_weights(5)) {
  TokenTexts texts{std::string(kTinyVocabulary, 0), std::vector<int>(kTinyVocabulary + 1)};
  std::iota(texts.bytes.begin(), texts.bytes.end(), 'a');
  std::iota(texts.offsets.begin(), texts.offsets.end(), 0);
  auto backend = device.make();
  const size_t bytes = backend->kv_block_bytes(spec.kv_shape()) * blocks;
  return std::make_unique<StepLoop>(std::move(backend), spec, weights,
                                    EngineOptions{bytes, limits, texts, speculation});
}

UpdateRequest new_weights(const Device& device, const ModelSpec& spec, const WeightSources& sources) {
  return {std::make_shared<Weights>(load_weights(*device.make(), spec, sources)), 1};
}

GenerateRequest random_generation(Random& random, std::vector<int> prompt, int max_tokens) {
  const auto sometimes = [&] { return random() % 4 == 0; };
  GenerateRequest request = generation(std::move(prompt), between(random, 1, 3), max_tokens);
  request.seed = random() % 2;
  request.sampling = {0.3F * static_cast<float>(between(random, 0, 3)), 0, sometimes() ? 0.8F : 1, 0};
  if (sometimes()) request.sampling.adaptive = {1, 0.1F, 3, 0.5F};
  if (sometimes()) request.edits.frequency_penalty = 0.1F;
  if (sometimes()) request.edits.presence_penalty = 0.5F;
  if (sometimes()) request.edits.repetition_penalty = 1.2F;
  if (sometimes()) request.edits.logit_bias = {{between(random, 0, 18), 2}};
  if (sometimes()) request.stop_tokens = {between(random, 0, 18), between(random, 0, 18)};
  if (sometimes()) request.stop_strings = {std::string(3, static_cast<char>('a' + between(random, 0, 18)))};
  if (sometimes()) request.edits.min_tokens = between(random, 0, max_tokens);
  request.top_logprobs = sometimes() ? 3 : 0;
  request.raw_logprobs = sometimes();
  return request;
}

void append_progress(Completion& all, const Completion& more) {
  const auto append = [&](auto field) {
    (all.*field).insert((all.*field).end(), (more.*field).begin(), (more.*field).end());
  };
  append(&Completion::tokens);
  append(&Completion::logprobs);
  append(&Completion::sampling_logprobs);
  append(&Completion::entropy);
  append(&Completion::versions);
  append(&Completion::raw_logprobs);
  append(&Completion::top_logprobs);
  all.finish = more.finish;
}

// An aborted sample need only begin like the expected one.
void require_same_sample(const Completion& actual, const Completion& expected) {
  const bool is_cut = actual.finish == Finish::kAbort;
  const auto agrees = [&](auto field) {
    auto wanted = expected.*field;
    if (is_cut) wanted.resize(std::min(wanted.size(), (actual.*field).size()));
    return same_bits(actual.*field, wanted);
  };
  REQUIRE(agrees(&Completion::tokens));
  REQUIRE(agrees(&Completion::logprobs));
  REQUIRE(agrees(&Completion::sampling_logprobs));
  REQUIRE(agrees(&Completion::entropy));
  REQUIRE(agrees(&Completion::versions));
  REQUIRE(agrees(&Completion::raw_logprobs));
  REQUIRE(agrees(&Completion::top_logprobs));
  REQUIRE((is_cut || actual.finish == expected.finish));
}

// Streams requests that repeat and fork each other through a loop that always drafts, with aborts and
// pauses, and compares each with plain sampling in a cold cache.
SchedulerCounts check_drafted_traffic(uint64_t seed, int requests, int blocks, const Device& device,
                                      KvDType kv_dtype = KvDType::kF32) {
  INFO("seed ", seed, " on ", device.name);
  Random random(seed);
  ModelSpec spec = tiny_spec();
  spec.numerics.kv_dtype = kv_dtype;
  const SchedulerLimits limits{between(random, 2, 150), between(random, 1, 8)};
  const auto loop = lettered_loop(device, Speculation::kAlways, blocks, limits, spec);
  const auto plain = lettered_loop(device, Speculation::kOff, 32, {}, spec);
  const auto adapter = std::make_shared<Adapter>(load_adapter(*device.make(), tiny_spec(), tiny_adapter(2)));
  const int max_length = std::min(150, blocks * kBlockTokens);
  std::vector<std::vector<int>> texts = {{1, 2, 3}};
  std::vector<std::vector<Completion>> expected;
  std::map<std::pair<RequestId, int>, Completion> streamed;

  const auto submit = [&] {
    std::vector<int> prompt = texts[random() % texts.size()];
    if (random() % 2 == 0) prompt.resize(between(random, 1, static_cast<int>(prompt.size())));
    if (std::ssize(prompt) >= max_length) prompt.resize(max_length - 1);
    const int room = max_length - static_cast<int>(prompt.size());
    GenerateRequest request = random_generation(random, prompt, std::min(between(random, 1, 60), room));
    if (random() % 4 == 0) {
      request.adapter = adapter;
      request.adapter_version = 1;
    }
    run_alone(*plain, ClearCacheRequest{});
    const std::vector<int>& added = expected.emplace_back(run_alone(*plain, request))[0].tokens;
    texts.push_back(prompt);
    prompt.insert(prompt.end(), added.begin(), added.end());
    texts.push_back(prompt);
    request.reports_progress = true;
    loop->submit(expected.size() - 1, request);
  };
  int finished = 0;
  for (RequestId control = 1000; finished < requests; loop->verify()) {
    while (std::ssize(expected) < requests && random() % 4 == 0) submit();
    if (random() % 40 == 0) loop->abort(between(random, 0, requests));
    if (random() % 20 == 0) {
      loop->submit(control++, PauseRequest{});
      loop->step();
      loop->submit(control++, ResumeRequest{});
    }
    loop->step();
    for (const Event& event : loop->take_events()) {
      if (const auto* progress = std::get_if<Progress>(&event.body)) {
        for (const Completion& more : progress->added.items)
          append_progress(streamed[{event.id, more.index}], more);
      } else if (event.id < 1000) {
        for (const Completion& actual : completions_in(event)) {
          require_same_sample(actual, expected[event.id][actual.index]);
          require_same_sample(streamed[{event.id, actual.index}], actual);
        }
        ++finished;
      }
    }
  }
  CHECK(loop->stats().held_blocks == 0);
  return loop->stats().counts;
}

TEST_CASE("drafts change no bit of a sample, whatever its options and its neighbours") {
  int64_t drafted = 0;
  int64_t accepted = 0;
  int64_t preemptions = 0;
  for (int seed = 0; seed < 40; ++seed) {
    const SchedulerCounts counts =
        check_drafted_traffic(seed, 10, 1 + seed % 20, best_cpu(1 + seed % 2), kDraftKvTypes[seed / 2 % 4]);
    drafted += counts.drafted_tokens;
    accepted += counts.accepted_tokens;
    preemptions += counts.preemptions;
  }
  CHECK(accepted > 1000);
  CHECK(drafted - accepted > 1000);
  CHECK(preemptions > 0);
}

TEST_CASE("drafts change no bit on a GPU either" * doctest::skip(cuda_devices().empty())) {
  const SchedulerCounts counts = check_drafted_traffic(3, 2, 3, cuda_devices()[0]);
  CHECK(counts.accepted_tokens > 0);
  CHECK(counts.drafted_tokens > counts.accepted_tokens);
}

TEST_CASE("forced drafts depend on no timing") {
  const auto counts = [](int threads) {
    const auto loop = lettered_loop(best_cpu(threads), Speculation::kAlways, 64, {12, 8});  // too few rows
    GenerateRequest request = generation({4, 5, 6, 4, 5}, 11, 70);
    request.sampling.temperature = 0.6F;
    run_alone(*loop, request);
    return std::pair(loop->stats().counts.drafted_tokens, loop->stats().counts.accepted_tokens);
  };
  const auto alone = counts(1);
  CHECK(alone.second > 0);
  CHECK(counts(3) == alone);
}

TEST_CASE("a rejected draft leaves no trace in the cache or the counts") {
  const auto stats_after = [](Speculation speculation) {
    const auto loop = lettered_loop(best_cpu(1), speculation, 200);
    GenerateRequest request = generation({4, 5, 6, 4, 5}, 1, 90);
    request.sampling.temperature = 0.6F;
    const std::vector<int> tokens = run_alone(*loop, request)[0].tokens;
    const EngineStats sampled = loop->stats();
    // Any continuation but the drawn one is new to the cache.
    for (size_t kept = 1; kept < tokens.size(); kept += 7) {
      for (int token = 0; token < kTinyVocabulary; ++token) {
        GenerateRequest fork = generation(request.prompt, 1, 1);
        fork.prompt.insert(fork.prompt.end(), tokens.data(), tokens.data() + kept);
        fork.prompt.insert(fork.prompt.end(), {token, 0});
        run_alone(*loop, fork);
      }
    }
    return std::pair(sampled, loop->stats());
  };
  const auto [plain, plain_forked] = stats_after(Speculation::kOff);
  const auto [drafted, forked] = stats_after(Speculation::kAlways);
  CHECK(plain.counts.drafted_tokens == 0);
  CHECK(drafted.counts.accepted_tokens > 10);
  CHECK(drafted.counts.drafted_tokens > drafted.counts.accepted_tokens + 10);
  CHECK(drafted.steps == plain.steps - drafted.counts.accepted_tokens);
  CHECK(drafted.generated_tokens == 90);
  CHECK(drafted.idle_blocks == plain.idle_blocks);
  CHECK(forked.counts.prefilled_tokens == plain_forked.counts.prefilled_tokens);
  CHECK(forked.counts.cached_tokens == plain_forked.counts.cached_tokens);
  CHECK(forked.counts.recomputed_tokens == plain_forked.counts.recomputed_tokens);
}

TEST_CASE("an earlier sample of the prompt is a draft, until the cache is cleared") {
  const auto loop = lettered_loop(best_cpu(1), Speculation::kAlways, 32);
  GenerateRequest request = generation({1, 2, 3}, 1, 100);
  const auto steps_taken = [&](int version) {
    const int64_t before = loop->stats().steps;
    UpdateRequest same = new_weights(best_cpu(1), tiny_spec(), tiny_weights(5));  // It drops the KV.
    same.version = version;
    run_alone(*loop, same);
    run_alone(*loop, request);
    return loop->stats().steps - before;
  };
  const int64_t cold = steps_taken(1);
  CHECK(steps_taken(2) < cold / 2);
  run_alone(*loop, ClearCacheRequest{});
  CHECK(steps_taken(3) == cold);
}

// A token's keys and values become NaN, as they do when float16 overflows, while the drafter still favours
// it.
void check_spoiled_draft(KvDType kv_dtype, bool has_other_drafts) {
  INFO("KV type ", static_cast<int>(kv_dtype), ", other drafts ", has_other_drafts);
  constexpr int kSpoiled = 7;
  ModelSpec spec = tiny_spec();
  spec.numerics.kv_dtype = kv_dtype;
  spec.heads[0].is_tied = false;
  WeightSources good = tiny_weights(5);
  good["head"] = good["embedding"];
  WeightSources bad = good;
  bad["embedding"][0].read = [read = good["embedding"][0].read, row_bytes = size_t{2} * spec.hidden_size](
                                 size_t offset, std::span<std::byte> out) {
    read(offset, out);
    for (size_t i = 0; i < out.size(); ++i) {
      if ((offset + i) / row_bytes == kSpoiled) out[i] = std::byte{0xff};
    }
  };
  const auto biased = [](float bias) {
    GenerateRequest request = generation({1, 2, 3}, 1, 40);
    request.edits.logit_bias = {{kSpoiled, bias}};
    return request;
  };
  const auto loop = lettered_loop(best_cpu(1), Speculation::kAlways, 32, {}, spec, good);
  REQUIRE(run_alone(*loop, biased(100))[0].tokens[0] == kSpoiled);
  GenerateRequest mixed = biased(2);
  mixed.samples = 8;
  if (has_other_drafts) run_alone(*loop, mixed);
  run_alone(*loop, new_weights(best_cpu(1), spec, bad));

  const auto plain = lettered_loop(best_cpu(1), Speculation::kOff, 32, {}, spec, good);
  run_alone(*plain, new_weights(best_cpu(1), spec, bad));
  const int64_t drafted = loop->stats().counts.drafted_tokens;
  loop->submit(1, biased(-kInf));
  loop->step();
  REQUIRE(loop->stats().counts.drafted_tokens > drafted);
  while (!loop->idle()) loop->step();
  require_same_sample(completions_in(loop->take_events().at(0))[0], run_alone(*plain, biased(-kInf))[0]);
  CHECK_THROWS_WITH(run_alone(*loop, biased(100)), doctest::Contains("after 4 tokens"));
  loop->verify();
  CHECK(loop->stats().held_blocks == 0);
}

TEST_CASE("a stale draft whose row is not finite fails nobody, unless it is drawn") {
  for (const KvDType kv_dtype : kDraftKvTypes) {
    for (const bool has_other_drafts : {false, true}) check_spoiled_draft(kv_dtype, has_other_drafts);
  }
}

TEST_CASE("each token of a drafted sample has the logprob of its version") {
  const Device device = best_cpu(1);
  const auto loop = lettered_loop(device, Speculation::kAlways, 32);
  GenerateRequest request = generation({1, 2, 3}, 2, 120);
  request.sampling.temperature = 0.3F;
  loop->submit(1, request);
  for (int step = 0; step < 12; ++step) loop->step();
  REQUIRE(loop->stats().counts.accepted_tokens > 0);
  loop->submit(2, new_weights(device, tiny_spec(), tiny_weights(6)));
  for (; !loop->idle(); loop->verify()) loop->step();

  const std::unique_ptr<StepLoop> judges[] = {
      lettered_loop(device, Speculation::kOff, 32),
      lettered_loop(device, Speculation::kOff, 32, {}, tiny_spec(), tiny_weights(6))};
  for (const Completion& sample : completions_in(loop->take_events().at(1))) {
    ScoreRequest score = scoring(request.prompt, {sample.tokens});
    score.temperature = 0.3F;
    const Completion scores[] = {run_alone(*judges[0], score)[0], run_alone(*judges[1], score)[0]};
    REQUIRE(sample.versions.front() < sample.versions.back());
    for (size_t i = 0; i < sample.tokens.size(); ++i)
      REQUIRE(sample.logprobs[i] == scores[sample.versions[i]].logprobs[i]);
  }
}

TEST_CASE("the drafter quotes its prompt, learns how far to trust that, and stays bounded") {
  Random random(1);
  std::vector<int> text(300);
  for (int& token : text) token = between(random, 0, 50000);
  Drafter drafter;
  const auto first = [&](size_t count) { return std::span(text).first(count); };
  for (size_t count = 1; count <= text.size(); ++count) drafter.observe_given(9, first(count));
  const Drafter::Guess quoted = drafter.guess({9, 0, first(100), 0.5F});
  CHECK(quoted.token == text[100]);
  CHECK(quoted.chance > 0.5F);
  CHECK(drafter.guess({10, 0, first(100), 0.5F}).chance == 0);

  for (size_t count = 101; count < text.size(); ++count)
    drafter.observe({9, 0, first(count), 0.5F}, 60000, 0.1F);
  CHECK(drafter.guess({9, 0, first(100), 0.5F}).chance < 0.3F);

  for (uint64_t prompt = 100; prompt < 400'000; ++prompt) drafter.observe_given(prompt, first(20));
  CHECK(drafter.bytes() == size_t{32} << 20);
}

TEST_CASE("the cost of a step is learnt from timings that drift and are interrupted") {
  for (const double free_rows : {1.0, 6.0, 200.0}) {
    INFO("weights that take as long as ", free_rows, " rows");
    const auto seconds = [&](const StepSize& size) {
      return 1e-3 * (std::hypot(free_rows, size.rows) + 1e-3 * size.read + 3e-4 * size.attended);
    };
    Random random(2);
    StepCost cost(2e-4);
    for (int step = 0; step < 600; ++step) {
      const double sequences = 1 << between(random, 0, 9);
      const double rows = sequences * between(random, 1, 3);
      const double length = between(random, 10, 2000);
      const StepSize size{rows, rows, sequences * length, rows * length};
      const double slowdown = (step < 300 ? 1.5 : 1) * (step % 50 == 7 ? 20 : 1);
      cost.learn(size, seconds(size) * slowdown * std::exp(normals(random, 1, 0.05F)[0]));
    }
    for (const StepSize size : {StepSize{1, 1, 100, 100}, {16, 16, 100, 1600}, {512, 512, 5e5, 5e5}})
      CHECK(std::abs(std::log(cost.predict(size) / seconds(size))) < 0.2);
  }
}

// Runs sequences that repeat themselves with the given chance, on a machine that exists only as `seconds`.
// Returns the time of plain sampling over that with drafts.
double simulated_gain(int sequences, double repeats, const std::function<double(int rows)>& seconds) {
  constexpr int kPeriod = 11;
  const auto run = [&](Speculation mode) {
    Scheduler scheduler(1000, 400, {512, 256});
    Speculator speculator(mode, 1e-5);
    SequenceGroup group(1, generation(std::vector<int>(30, 40), sequences, 300), 400);
    scheduler.add(group);
    const auto draw = [&](Sequence& sequence) {
      const double number = uniform(random_key(sequence), 0);
      const bool is_repeat = sequence.drawn() > 0 && number < repeats;
      const int token =
          is_repeat ? (sequence.inputs.back() + 1) % kPeriod : static_cast<int>(number * 1e6) % 30;
      append_sampled(sequence, {token, 0, is_repeat ? static_cast<float>(std::log(repeats)) : -4, 0}, 0, {});
    };
    double total = 0;
    for (std::vector<Sequence*> retired; !scheduler.idle(); scheduler.retire(false, retired)) {
      const Step& step = scheduler.schedule();
      speculator.add_drafts(scheduler, step);
      for (const LogitsRequest& wanted : step.logits_requests) draw(*wanted.sequence);
      for (const LogitsRequest& wanted : step.draft_requests) {
        if (step.is_confirmed(wanted)) draw(*wanted.sequence);
      }
      speculator.learn(step, seconds(step.row_count()));
      total += seconds(step.row_count());
    }
    return total;
  };
  return run(Speculation::kOff) / run(Speculation::kWhereItPays);
}

TEST_CASE("drafts are made where they pay, and nowhere else") {
  const auto two_cores = [](int rows) { return 1.5e-3 * std::hypot(6, rows); };
  const auto one_slow_core = [](int rows) { return 1e-2 * std::hypot(1, rows); };
  const auto large_device = [](int rows) { return 2e-5 * std::hypot(300, rows); };
  CHECK(simulated_gain(1, 0.97, two_cores) > 2);
  CHECK(simulated_gain(16, 0.6, large_device) > 1.3);
  for (const double repeats : {0.0, 0.5, 0.9}) {
    INFO("repeats ", repeats);
    CHECK(simulated_gain(1, repeats, two_cores) > 0.98);
    CHECK(simulated_gain(32, repeats, two_cores) > 0.98);
    CHECK(simulated_gain(1, repeats, one_slow_core) > 0.98);
  }
  // Steps this short leave the drafter no time.
  CHECK(simulated_gain(4, 0.97, [](int /*rows*/) { return 1e-8; }) == 1);
}

}  // namespace
}  // namespace coppice::test
