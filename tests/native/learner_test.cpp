#include "learner/learner.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cpu/cpu_backend.h"
#include "objectives.h"
#include "reference_model.h"
#include "support.h"
#include "tiny_model.h"

namespace coppice::test {
namespace {

constexpr float kTemperature = 0.9F;

using Sequences = std::vector<std::vector<int>>;

// Each begins with a random part of an earlier one, so some are copies or prefixes of others.
Sequences random_tree(Random& random, int count) {
  Sequences sequences{{1, 2}};
  while (std::ssize(sequences) < count) {
    std::vector<int> sequence = sequences[between(random, 0, static_cast<int>(sequences.size()) - 1)];
    sequence.resize(between(random, 2, static_cast<int>(sequence.size())));
    for (int added = between(random, -5, 40); added > 0; --added)
      sequence.push_back(between(random, 0, kTinyVocabulary - 1));
    sequences.push_back(sequence);
  }
  return sequences;
}

struct Differentiated {
  std::vector<float> logprobs;
  std::vector<float> gradient;  // of the tiny adapter's tensors, by name
};

// For the mixed objective over every token but the first of each sequence.
Differentiated differentiate(cpu::InstructionSet set, int threads, const Sequences& sequences,
                             size_t activation_bytes, bool local, const ModelSpec& spec = tiny_spec()) {
  const auto backend = cpu::make_backend(set, threads);
  const Weights weights = load_weights(*backend, spec, tiny_weights(5));
  const WeightSources sources = tiny_adapter(2);
  const Adapter adapter = load_adapter(*backend, spec, sources);
  std::vector<learner::TrainedModule> modules;
  for (const auto& [name, outputs, inputs] : weights.network.lora_slots) {
    if (!sources.contains(name + ".up")) continue;
    modules.push_back(
        {name + ".down", name + ".up", name, 0, outputs, inputs, sources.at(name + ".up")[0].cols, 1});
  }
  learner::LoraParameters parameters(*backend, modules);

  const std::vector<std::span<const int>> spans(sequences.begin(), sequences.end());
  std::vector<int> offsets{0};
  for (const auto& sequence : sequences)
    offsets.push_back(offsets.back() + static_cast<int>(sequence.size()) - 1);
  const loss::Packing packing(offsets, {}, {});
  const std::vector<float> temperatures(offsets.back(), kTemperature);
  const learner::PassInputs inputs{*backend,         weights,
                                   &adapter,         spans,
                                   packing,          {temperatures, false, std::nullopt, {}},
                                   activation_bytes, [] { return false; }};
  const loss::Objective objective = mixed_objective(1, local);
  learner::Learner learner(inputs, offsets);
  learner.differentiate(objective, {}, parameters);

  Differentiated result;
  for (const loss::RowValues& values : learner.values()) result.logprobs.push_back(values.logprob);
  for (const auto& [name, parts] : sources) {
    std::vector<float> own(static_cast<size_t>(parts[0].rows) * parts[0].cols);
    parameters.store().read(learner::ParameterStore::Kind::kGradients, name, own);
    result.gradient.insert(result.gradient.end(), own.begin(), own.end());
  }
  return result;
}

TEST_CASE("the learner has the engine's logprobs, and the gradient of the float64 model, with any window") {
  Random random(4);
  std::vector<int> tokens(83);
  for (int& token : tokens) token = between(random, 0, kTinyVocabulary - 1);
  for (const int window : {1, 5, 21, 70}) {
    CAPTURE(window);
    const ModelSpec spec = tiny_spec(window);
    const auto [logprobs, gradient] =
        differentiate(cpu::find_instruction_set(""), 2, {tokens}, 90'000, true, spec);
    ScoreRequest request = scoring({tokens[0]}, {{tokens.begin() + 1, tokens.end()}});
    request.temperature = kTemperature;
    request.adapter = std::make_shared<Adapter>(load_adapter(*best_cpu(1).make(), spec, tiny_adapter(2)));
    request.adapter_version = 1;
    CHECK(same_bits(logprobs, run_alone(*tiny_loop(best_cpu(1).make(), 8, {}, spec), request)[0].logprobs));

    // Central differences, along a random direction in each tensor.
    ReferenceModel reference(spec, tiny_weights(5), tiny_adapter(2));
    auto next = gradient.begin();
    for (const auto& source : tiny_adapter(2)) {
      CAPTURE(source.first);
      std::vector<double>& values = reference.tensor(source.first);
      const std::vector<float> direction = normals(random, values.size());
      const auto loss_after = [&](double step) {
        for (size_t i = 0; i < values.size(); ++i) values[i] += step * direction[i];
        double loss = 0;
        for (const auto [logprob, entropy] : reference.score(tokens, kTemperature))
          loss -= logprob + 0.3 * entropy;
        return loss;
      };
      constexpr double kStep = 1e-6;
      const double ahead = loss_after(kStep);
      const double expected = (ahead - loss_after(-2 * kStep)) / (2 * kStep);
      for (size_t i = 0; i < values.size(); ++i) values[i] += kStep * direction[i];
      const auto end = next + std::ssize(values);
      const double norm = std::sqrt(std::inner_product(next, end, next, 0.0));
      check_close(std::inner_product(next, end, direction.begin(), 0.0), expected, 1e-4 * norm);
      next = end;
    }
  }
}

TEST_CASE("a GPU refuses to train" * doctest::skip(cuda_devices().empty())) {
  CHECK_THROWS_WITH(cuda_devices()[0].make()->training(), doctest::Contains("CPU"));
}

TEST_CASE("the gradient of a tree is the sum over its sequences, in any memory and on any threads") {
  Random random(5);
  for (const cpu::InstructionSet set : cpu::available_instruction_sets()) {
    CAPTURE(set.name);
    const Sequences sequences = random_tree(random, 9);
    std::vector<float> expected;
    for (const auto& sequence : sequences) {
      const std::vector<float> own = differentiate(set, 1, {sequence}, 1 << 30, true).gradient;
      expected.resize(own.size());
      std::ranges::transform(own, expected, expected.begin(), std::plus());
    }
    const double largest = std::ranges::max(expected);
    CHECK(largest > 1);
    for (const size_t bytes : {1, 30'000, 150'000, 1 << 30}) {
      const std::vector<float> whole = differentiate(set, 3, sequences, bytes, bytes != 30'000).gradient;
      for (size_t i = 0; i < whole.size(); ++i) check_close(whole[i], expected[i], 1e-4 * largest);
      if (bytes == 150'000) CHECK(same_bits(whole, differentiate(set, 1, sequences, bytes, true).gradient));
    }
  }
}

TEST_CASE("a schedule holds one path of the tree, however large the batch") {
  Random random(6);
  const Sequences sequences = random_tree(random, 700);
  const std::vector<std::span<const int>> spans(sequences.begin(), sequences.end());
  std::vector<learner::Target> targets;
  int longest = 0;
  for (int i = 0; i < std::ssize(sequences); ++i) {
    targets.push_back({i, static_cast<int>(sequences[i].size()) - 2, i});
    longest = std::max(longest, static_cast<int>(sequences[i].size()));
  }
  const learner::TokenTree tree(spans, targets, 17);
  const learner::Schedule schedule = learner::schedule_tree(tree.nodes(), 17, 40);
  CHECK(schedule.batch_rows <= 17);
  CHECK(schedule.saved_rows <= 40);
  CHECK(schedule.kv_rows < longest + 17);

  // A node goes forward after its parent, and backward before it, once each.
  std::vector<int> visits(tree.nodes().size());
  for (const auto& [action, batch] : schedule.entries) {
    if (action == learner::Action::kRecompute) continue;
    for (int node = batch.first_node; node < batch.end_node; ++node) {
      const int parent = tree.nodes()[node].parent;
      if (parent >= 0 && parent < batch.first_node) CHECK(visits[parent] == 1);
      CHECK(visits[node]++ == (action == learner::Action::kForward ? 0 : 1));
    }
  }
  CHECK(std::ranges::count(visits, 2) == std::ssize(visits));
}

}  // namespace
}  // namespace coppice::test
