#include "learner/learner.h"

#include <algorithm>

#include "kernels/cpu/cpu_backend.h"
#include "objectives.h"
#include "support.h"
#include "tiny_model.h"

namespace coppice::test {
namespace {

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

// Of the tiny adapter, for the sum of every logprob but the first.
std::vector<float> adapter_gradient(cpu::InstructionSet set, int threads, const Sequences& sequences,
                                    size_t activation_bytes, bool local) {
  const ModelSpec spec = tiny_spec();
  const auto backend = cpu::make_backend(set, threads);
  const Weights weights = load_weights(*backend, spec, tiny_weights(1));
  const Adapter adapter = load_adapter(*backend, spec, tiny_adapter(2));

  const int first = 3 * spec.hidden_size;
  const int second = first + 3 * spec.layers[0].attention.qkv_size();
  std::vector<float> all(second + spec.layers[0].mlp.size + spec.hidden_size);
  learner::LoraGradients gradients(spec.layer_count());
  gradients[0][0] = {all.data(), {{0, spec.layers[0].attention.qkv_size(), 3, 1, &all[first]}}};
  gradients[1][3] = {&all[second], {{0, spec.hidden_size, 1, 1, &all[second + spec.layers[0].mlp.size]}}};

  const std::vector<std::span<const int>> spans(sequences.begin(), sequences.end());
  std::vector<int> offsets{0};
  for (const auto& sequence : sequences)
    offsets.push_back(offsets.back() + static_cast<int>(sequence.size()) - 1);
  const loss::Packing packing(offsets, {}, {});
  const std::vector<float> temperatures(offsets.back(), 0.9F);
  const learner::Problem problem{{spec, weights, &adapter, *set.kernels, threads},
                                 *backend,
                                 spans,
                                 packing,
                                 {temperatures, false, std::nullopt, nullptr},
                                 activation_bytes,
                                 [] { return false; }};
  learner::Learner(problem, offsets).differentiate(mixed_objective(1, local), {}, gradients, all);
  return all;
}

TEST_CASE("the gradient of a tree is the sum over its sequences, in any memory and on any threads") {
  Random random(5);
  for (const cpu::InstructionSet set : cpu::available_instruction_sets()) {
    CAPTURE(set.name);
    const Sequences sequences = random_tree(random, 9);
    std::vector<float> expected;
    for (const auto& sequence : sequences) {
      const std::vector<float> own = adapter_gradient(set, 1, {sequence}, 1 << 30, true);
      expected.resize(own.size());
      std::ranges::transform(own, expected, expected.begin(), std::plus());
    }
    const double largest = std::ranges::max(expected);
    CHECK(largest > 1);
    for (const size_t bytes : {1, 30'000, 150'000, 1 << 30}) {
      const std::vector<float> whole = adapter_gradient(set, 3, sequences, bytes, bytes != 30'000);
      for (size_t i = 0; i < whole.size(); ++i) check_close(whole[i], expected[i], 1e-4 * largest);
      if (bytes == 150'000) CHECK(same_bits(whole, adapter_gradient(set, 1, sequences, bytes, true)));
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
  CHECK(schedule.tape_rows <= 40);
  CHECK(schedule.kv_rows < longest + 17);

  // A node goes forward after its parent, and backward before it, once each.
  std::vector<int> moves(tree.nodes().size());
  for (const auto& [move, batch] : schedule.entries) {
    if (move == learner::Move::kRecompute) continue;
    for (int node = batch.first_node; node < batch.end_node; ++node) {
      const int parent = tree.nodes()[node].parent;
      if (parent >= 0 && parent < batch.first_node) CHECK(moves[parent] == 1);
      CHECK(moves[node]++ == (move == learner::Move::kForward ? 0 : 1));
    }
  }
  CHECK(std::ranges::count(moves, 2) == std::ssize(moves));
}

}  // namespace
}  // namespace coppice::test
