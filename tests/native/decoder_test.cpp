#include "reference_model.h"
#include "support.h"
#include "tiny_model.h"

namespace coppice::test {
namespace {

std::vector<int> random_tokens(Random& random, int count) {
  std::vector<int> tokens(count);
  for (int& token : tokens) token = between(random, 0, kTinyVocabulary - 1);
  return tokens;
}

TEST_CASE("the decoder matches float64, with windows inside a block and across blocks, segments and steps") {
  Random random(1);
  const std::vector<int> tokens = random_tokens(random, 140);
  for (const int window : {1, 5, 21, 70}) {
    const ModelSpec spec = tiny_spec(window);
    const auto expected = ReferenceModel(spec, tiny_weights(5), tiny_adapter(2)).score(tokens, 1);
    for (const Device& device : all_devices()) {
      if (device.tensor_cores && window != 70) continue;  // shortens the emulator's run
      INFO("on ", device.name, ", window ", window);
      ScoreRequest request = scoring({tokens[0]}, {{tokens.begin() + 1, tokens.end()}});
      request.adapter = std::make_shared<Adapter>(load_adapter(*device.make(), spec, tiny_adapter(2)));
      request.adapter_version = 1;
      const Completion actual = run_alone(*tiny_loop(device.make(), 10, {50, 4}, spec), request)[0];
      for (size_t i = 0; i < expected.size(); ++i) {
        check_close(actual.logprobs.at(i), expected[i].logprob, device.tensor_cores ? 1e-3 : 5e-5);
      }
    }
  }
}

TEST_CASE("in int8 too, samples that fork and are preempted have the bits of their scores, with any window") {
  Random random(2);
  const std::vector<int> prompt = random_tokens(random, 75);
  for (const int window : {1, 5, 21, 70}) {
    CAPTURE(window);
    ModelSpec spec = tiny_spec(window);
    spec.numerics.precision = Precision::kInt8;
    const auto loop = tiny_loop(best_cpu(3).make(), 10, {13, 8}, spec);
    for (const Completion& sample : run_alone(*loop, generation(prompt, 4, 60))) {
      const auto judge = tiny_loop(best_cpu(1).make(), 10, {}, spec);
      CHECK(same_bits(sample.logprobs, run_alone(*judge, scoring(prompt, {sample.tokens}))[0].logprobs));
    }
    CHECK(loop->stats().counts.preemptions > 0);
  }
}

TEST_CASE("heads go by name, and each has its own size") {
  ModelSpec spec = tiny_spec();
  spec.heads.push_back({"value", 1});
  WeightSources sources = tiny_weights(1);
  const auto backend = best_cpu(1).make();
  CHECK_THROWS_WITH(load_weights(*backend, spec, sources), doctest::Contains("no tensor for value"));
  sources["value"] = sources["finalNorm.weight"];
  const Weights weights = load_weights(*backend, spec, sources);
  CHECK(weights.network.head("value").size() == 1);
  CHECK(weights.network.head(HeadSpec::kTokens).size() == kTinyVocabulary);
  CHECK_THROWS(weights.network.head(HeadSpec::kLabels));
}

}  // namespace
}  // namespace coppice::test
