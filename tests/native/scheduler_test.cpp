// The scheduler's counts, without a model: the tests say when a sample stops.
#include "engine/scheduler.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <map>

#include "core/inline.h"
#include "support.h"
#include "tiny_model.h"

namespace coppice::test {
namespace {

constexpr int kPromptTokens = 32;
constexpr int kReplyTokens = 24;  // between an episode's turns
constexpr int kStopToken = 0;

// The samples of one prompt.
struct PlannedGroup {
  int prompt;
  std::vector<int> lengths;
  int max_tokens = INT_MAX;
  bool is_known = false;  // if so, they all have max_tokens
  int turns = 1;          // each of that length
};

class Simulation {
 public:
  explicit Simulation(int blocks, int sequences = 256)
      : max_length_(blocks * kBlockTokens), scheduler_(blocks, max_length_, {2 * sequences, sequences}) {}

  void submit(const PlannedGroup& plan) { submit(plan, std::vector<int>(kPromptTokens, plan.prompt + 1)); }

  // Returns the steps that they take.
  int run(const std::vector<PlannedGroup>& plans) {
    const int first = steps;
    for (const PlannedGroup& plan : plans) submit(plan);
    while (!scheduler_.idle()) step();
    return steps - first;
  }

  void step() {
    const Step& step = scheduler_.schedule();
    REQUIRE(step.row_count() > 0);
    ++steps;
    rows += step.row_count();
    most_running = std::max(most_running, scheduler_.running());
    std::vector<std::pair<PlannedGroup, std::vector<int>>> next_turns;
    for (const LogitsRequest& request : step.logits_requests) {
      Sequence& sequence = *request.sequence;
      const PlannedGroup& plan = groups_.at(sequence.group->id).plan;
      const int length = plan.lengths[sequence.output.index];
      TokenResult result{};
      result.token = sequence.drawn() + 1 == length ? kStopToken : ++generated;
      generated += result.token == kStopToken ? 1 : 0;
      first_steps.try_emplace(plan.prompt, steps);
      append_sampled(sequence, result, 0, {});
      if (sequence.is_running() || plan.turns == 1) continue;
      next_turns.emplace_back(PlannedGroup{plan.prompt, {length}, plan.max_tokens, false, plan.turns - 1},
                              sequence.inputs);
    }
    std::vector<Sequence*> retired;
    scheduler_.retire(false, retired);
    for (const Sequence* sequence : retired) {
      if (--sequence->group->unfinished == 0) groups_.erase(groups_.find(sequence->group->id));
    }
    for (auto& [plan, prompt] : next_turns) {
      prompt.resize(prompt.size() + kReplyTokens, 1);
      submit(plan, prompt);
    }
  }

  const SchedulerCounts& counts() const { return scheduler_.counts(); }
  double recomputed_share() const { return static_cast<double>(counts().recomputed_tokens) / generated; }

  int steps = 0;
  int rows = 0;
  int generated = 0;
  size_t most_running = 0;
  std::map<int, int> first_steps;  // by prompt

 private:
  struct Submitted {
    PlannedGroup plan;
    std::unique_ptr<SequenceGroup> group;
  };

  void submit(const PlannedGroup& plan, const std::vector<int>& prompt) {
    GenerateRequest request = generation(prompt, static_cast<int>(plan.lengths.size()), plan.max_tokens);
    if (!plan.is_known) request.stop_tokens = {kStopToken};
    Submitted& submitted = groups_[++last_id_];
    submitted = {plan, std::make_unique<SequenceGroup>(last_id_, request, max_length_)};
    scheduler_.add(*submitted.group);
  }

  int max_length_;
  Scheduler scheduler_;
  std::map<RequestId, Submitted> groups_;
  RequestId last_id_ = 0;
};

// Made of the generator's own bits, which every standard library agrees on.
double log_normal(Random& random, double deviation) {
  double sum = -6;
  for (int i = 0; i < 12; ++i) sum += static_cast<double>(random() % 1000) / 999;
  return std::exp(deviation * sum);
}

std::vector<PlannedGroup> varied_groups(int count, double median, double between, double within) {
  Random random(3);
  std::vector<PlannedGroup> plans;
  for (int prompt = 0; prompt < count; ++prompt) {
    const double scale = median * log_normal(random, between);
    plans.push_back({prompt, std::vector<int>(8)});
    for (int& length : plans.back().lengths)
      length = 1 + static_cast<int>(scale * log_normal(random, within));
  }
  return plans;
}

std::vector<PlannedGroup> fixed_groups(int count, int length) {
  std::vector<PlannedGroup> plans(count, {0, std::vector<int>(8, length), length, true});
  for (int prompt = 0; prompt < count; ++prompt) plans[prompt].prompt = prompt;
  return plans;
}

int working_blocks(const std::vector<PlannedGroup>& plans) {
  int blocks = 0;
  for (const PlannedGroup& plan : plans) {
    blocks += kPromptTokens / kBlockTokens;
    for (const int length : plan.lengths)
      blocks += ceil_div(plan.turns * (length + kReplyTokens) - kReplyTokens, kBlockTokens);
  }
  return blocks;
}

// No schedule without recomputation is shorter: a sample has its own blocks in every step of its life.
double fewest_steps(const std::vector<PlannedGroup>& plans, int blocks) {
  double block_steps = 0;
  for (const PlannedGroup& plan : plans) {
    for (const int length : plan.lengths) block_steps += length * (length / 2.0 / kBlockTokens + 0.5);
  }
  return block_steps / blocks;
}

TEST_CASE("a cache of 5% of the working set is kept busy, and little is recomputed") {
  std::vector<PlannedGroup> shifting = varied_groups(40, 30, 0, 0.4);
  for (PlannedGroup& plan : std::span(shifting).subspan(20)) {
    for (int& length : plan.lengths) length *= 5;
  }
  struct Case {
    std::string name;
    std::vector<PlannedGroup> plans;
    double most_steps;  // over the fewest
  };
  const std::vector<Case> cases = {{"fixed", fixed_groups(32, 128), 1.5},
                                   {"fixed, but not known", varied_groups(32, 127, 0, 0), 2.0},
                                   {"log-normal", varied_groups(32, 80, 0, 0.7), 2.4},
                                   {"alike in a group", varied_groups(32, 80, 0.6, 0.3), 3.4},
                                   {"heavy tail", varied_groups(48, 40, 0, 1.1), 2.3},
                                   {"shifting", shifting, 1.9}};
  for (const Case& each : cases) {
    CAPTURE(each.name);
    const int blocks = working_blocks(each.plans) / 20;
    Simulation simulation(blocks);
    const int steps = simulation.run(each.plans);
    CHECK(simulation.recomputed_share() <= 0.05);
    CHECK(steps <= each.most_steps * fewest_steps(each.plans, blocks));
  }
}

TEST_CASE("an ample cache holds nothing back") {
  const auto expect_all_at_once = [](const std::vector<PlannedGroup>& plans, int blocks) {
    Simulation boundless(1 << 20);
    Simulation simulation(blocks);
    CHECK(simulation.run(plans) == boundless.run(plans));
    CHECK(simulation.counts().preemptions == 0);
  };
  const std::vector<PlannedGroup> fixed = fixed_groups(16, 64);
  expect_all_at_once(fixed, working_blocks(fixed));
  const std::vector<PlannedGroup> varied = varied_groups(16, 50, 0.4, 0.6);
  expect_all_at_once(varied, 2 * working_blocks(varied));
  const std::vector<PlannedGroup> unannounced = varied_groups(16, 60, 0, 0);
  expect_all_at_once(unannounced, 4 * working_blocks(unannounced));
  const std::vector<PlannedGroup> narrow = varied_groups(16, 120, 0, 0.2);
  expect_all_at_once(narrow, working_blocks(narrow) * 5 / 4);
}

TEST_CASE("4,096 sequences run at once") {
  Simulation simulation(1 << 14, 4096);
  simulation.run(fixed_groups(513, 6));
  CHECK(simulation.most_running == 4096);
}

TEST_CASE("an episode's turns find their prefix in a tight cache") {
  std::vector<PlannedGroup> plans = varied_groups(16, 30, 0, 0.5);
  for (PlannedGroup& plan : plans) plan.turns = 4;
  Simulation simulation(working_blocks(plans) / 20);
  simulation.run(plans);
  const int needed = simulation.generated + 16 * (kPromptTokens + 8 * 3 * kReplyTokens);
  CHECK(simulation.rows <= 1.1 * needed);
}

TEST_CASE("a long group at the end of a batch starts early") {
  std::vector<PlannedGroup> plans = fixed_groups(24, 20);
  plans.back() = {23, std::vector<int>(8, 120), 120, true};
  SUBCASE("by its maxTokens") { CHECK(Simulation(1 << 14, 64).run(plans) <= 122); }

  for (PlannedGroup& plan : plans) plan = {plan.prompt, plan.lengths};
  Simulation simulation(1 << 14, 64);
  const int in_order = 2 * 20 + 120;
  SUBCASE("by earlier samples of its prompt") {
    simulation.run(plans);
    CHECK(simulation.run(plans) <= 122);
  }
  SUBCASE("by a first sample that is still running") {
    for (int prompt = 24; prompt < 32; ++prompt) plans.insert(plans.begin(), {prompt, plans[0].lengths});
    CHECK(simulation.run(plans) < in_order + 20 - 10);
  }
}

TEST_CASE("a short request does not wait for ever behind longer ones that come later") {
  Simulation simulation(1 << 14, 8);
  const auto long_group = [](int prompt) { return PlannedGroup{prompt, std::vector<int>(8, 10), 10, true}; };
  simulation.submit(long_group(1));
  simulation.submit({0, {2}, 2, true});
  for (int prompt = 2; prompt < 100; ++prompt) {
    simulation.submit(long_group(prompt));
    simulation.step();
  }
  CHECK(simulation.first_steps.contains(0));
}

TEST_CASE("nor does a request wait for ever behind the turns of episodes") {
  Simulation simulation(1 << 14, 2);
  simulation.submit({1, {2, 2}, 2, false, 100});
  simulation.step();
  simulation.submit({0, {2}, 2, true});
  for (int step = 0; step < 150; ++step) simulation.step();
  CHECK(simulation.first_steps.contains(0));
}

TEST_CASE("the forecast counts shared blocks once, until their last sequence ends") {
  const auto all = [](int growth) {
    PerScenario<int> each;
    each.fill(growth);
    return each;
  };
  const Path first{{0, 1, 2, 3}, 64};
  const Path second{{0, 1, 4}, 48};
  CacheForecast forecast(7, 1000);
  forecast.add(first, 64, all(0));
  forecast.add(second, 48, all(79));
  CHECK(forecast.risk().own == 16);
  CHECK(forecast.risk().peak == 48 + 80);
  CHECK(forecast.risk().lost == 16);
  forecast.add(first, 64, all(0));
  CHECK(forecast.risk().own == 0);
}

}  // namespace
}  // namespace coppice::test
