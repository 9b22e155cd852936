// The C library's own work: device pointers, and refusing bad input. tests/capi compares its results.
#include <string>

#include "capi/coppice.h"
#include "support.h"

namespace coppice::test {
namespace {

// Three sequences, of which one is empty, with a masked row.
struct CallOfC {
  static constexpr int kRows = 5;
  static constexpr int kCols = 37;

  explicit CallOfC(int device) {
    REQUIRE(coppice_context_create(device, 2, &context) == COPPICE_OK);
    REQUIRE(coppice_objective_preset("gspo", "clipLow=0.9 entropyCoefficient=0.1", &objective) == COPPICE_OK);
  }
  ~CallOfC() {
    coppice_objective_destroy(objective);
    coppice_context_destroy(context);
  }
  coppice_status run_loss(void* gradient) {
    return coppice_logits_loss(context, objective, &batch, &logits, ids, &options, gradient, &loss);
  }

  coppice_context* context = nullptr;
  coppice_objective* objective = nullptr;
  Random random{3};
  std::vector<float> values = normals(random, kRows* kCols);
  coppice_matrix logits{values.data(), COPPICE_F32, kRows, kCols};
  int32_t ids[kRows] = {3, -100, 36, 0, 11};
  int32_t offsets[4] = {0, 3, 3, 5};
  uint8_t mask[kRows] = {1, 0, 1, 1, 1};
  float old_logprobs[kRows] = {-3, kNan, -4, -3.5, -4.5};
  double advantages[3] = {-1, 0, -2};
  coppice_array arrays[2] = {{"oldLogprobs", old_logprobs, COPPICE_F32, COPPICE_PER_TOKEN, kRows},
                             {"advantages", advantages, COPPICE_F64, COPPICE_PER_SEQUENCE, 3}};
  coppice_batch batch{offsets, 3, kRows, mask, arrays, 2, nullptr, 0, nullptr};
  coppice_loss_options options = COPPICE_LOSS_DEFAULTS;
  coppice_sampling params = COPPICE_SAMPLING_DEFAULTS;
  coppice_token drawn[kRows] = {};
  coppice_loss loss{};
};

// The results of each call that takes device pointers.
std::vector<float> results_of_c(int device, Backend& memory) {
  CallOfC call(device);
  const DeviceArray<float> logits(memory, call.values);
  const DeviceArray<float> gradient(memory, call.values);
  call.logits.data = logits.data();
  std::vector<float> results(CallOfC::kRows);
  const coppice_targets targets{call.ids, call.mask, CallOfC::kRows, 0.7F};
  REQUIRE(coppice_token_logprobs(call.context, &call.logits, &targets, results.data(), nullptr) ==
          COPPICE_OK);
  REQUIRE(coppice_token_logprobs_backward(call.context, &call.logits, &targets, call.old_logprobs,
                                          results.data(), gradient.data()) == COPPICE_OK);
  call.params.top_k = 5;
  REQUIRE(coppice_sample(call.context, &call.logits, &call.params, 1, call.drawn) == COPPICE_OK);
  for (const coppice_token& token : call.drawn) results.push_back(token.id + token.sampling_logprob);
  REQUIRE(call.run_loss(logits.data()) == COPPICE_OK);
  results.push_back(call.loss.value);
  for (const auto* array : {&logits, &gradient}) {
    for (const float value : array->download()) results.push_back(value);
  }
  return results;
}

void check_refused(coppice_status status, const char* words,
                   coppice_status expected = COPPICE_INVALID_ARGUMENT) {
  const std::string message = coppice_last_error();
  CHECK(status == expected);
  CHECK_MESSAGE(message.find(words) != std::string::npos, message);
}

}  // namespace

TEST_CASE("the C library gives the CPU's results on device pointers") {
  const std::vector<float> expected = results_of_c(COPPICE_CPU, *best_cpu(1).make());
  if (cuda_devices().empty()) {
    coppice_context* context = nullptr;
    CHECK(coppice_context_create(COPPICE_CUDA, 0, &context) == COPPICE_UNAVAILABLE);
    return;
  }
  const std::vector<float> actual = results_of_c(COPPICE_CUDA, *cuda_devices()[0].make());
  for (size_t i = 0; i < expected.size(); ++i) check_close(actual[i], expected[i], 1e-4);
}

TEST_CASE("the C library refuses a bad batch before it overwrites anything") {
  const std::pair<const char*, void (*)(CallOfC&)> faults[] = {
      {"offsets[0]", [](CallOfC& call) { call.offsets[0] = 1; }},
      {"offsets[2]", [](CallOfC& call) { call.offsets[1] = 4; }},
      {"offsets[3]", [](CallOfC& call) { call.offsets[3] = 900; }},
      {"offsets: expected a pointer", [](CallOfC& call) { call.batch.offsets = nullptr; }},
      {"sequence_count", [](CallOfC& call) { call.batch.sequence_count = -1; }},
      {"tokens[2]", [](CallOfC& call) { call.ids[2] = CallOfC::kCols; }},
      {"oldLogprobs: expected one for each of 5", [](CallOfC& call) { call.arrays[0].length = 4; }},
      {"float32 or float64", [](CallOfC& call) { call.arrays[0].dtype = COPPICE_BF16; }},
      {"arrays[1].name", [](CallOfC& call) { call.arrays[1].name = nullptr; }},
      {"needs advantages", [](CallOfC& call) { call.batch.array_count = 1; }},
      {"logits.rows", [](CallOfC& call) { call.logits.rows = 4; }},
      {"logits.cols", [](CallOfC& call) { call.logits.cols = int64_t{1} << 40; }},
      {"logits.dtype", [](CallOfC& call) { call.logits.dtype = 9; }},
      {"an overlap", [](CallOfC& call) { call.logits.data = &call.values[1]; }},
      {"grad_scale", [](CallOfC& call) { call.options.grad_scale = kNan; }},
  };
  for (const auto& [words, spoil] : faults) {
    CallOfC call(COPPICE_CPU);
    const std::vector<float> before = call.values;
    spoil(call);
    check_refused(call.run_loss(call.values.data()), words);
    CHECK(same_bits(call.values, before));
  }
}

TEST_CASE("the C library refuses bad params and logits") {
  CallOfC call(COPPICE_CPU);
  const auto draw = [&](int params) {
    return coppice_sample(call.context, &call.logits, &call.params, params, call.drawn);
  };
  check_refused(draw(2), "params_count");
  check_refused(coppice_sample(nullptr, &call.logits, &call.params, 1, call.drawn), "context");
  call.values[CallOfC::kCols] = kInf;
  check_refused(draw(1), "row 1", COPPICE_NON_FINITE);
  call.params.top_p = kNan;
  check_refused(draw(1), "params[0].top_p");
}

TEST_CASE("the C library refuses a damaged objective") {
  const auto with_entropy = [](const std::string& signal) {
    return "coppice-objective 1\narrays.token\narrays.sequence\narrays.other\nreports.ratio 0\nreports.kl 0\n"
           "divergence 0\nentropy " +
           signal + "\nend\n";
  };
  coppice_objective* objective = nullptr;
  const auto parse = [&](const std::string& text) {
    return coppice_objective_parse(text.c_str(), &objective);
  };
  CHECK(parse(with_entropy("(exp (add 1 x))")) == COPPICE_OK);
  coppice_objective_destroy(objective);
  for (const char* signal : {"", "()", "(", "(exp 1", "(exp 1))", "(add 1)", "(live 7)", "(exp  1)"}) {
    check_refused(parse(with_entropy(signal)), "signal");
  }
  std::string deep;
  for (int level = 0; level < 301; ++level) deep += "(exp ";
  check_refused(parse(with_entropy(deep + "1" + std::string(301, ')'))), "levels");
  check_refused(parse(with_entropy("0").substr(0, 60)), "last line");
  check_refused(parse("coppice-objective 2\nend"), "first line");
  check_refused(parse(with_entropy("0\ntokenTerms.0.tokens 1")), "tokenTerms.0.factor");
  check_refused(coppice_objective_preset("drGrpo", nullptr, &objective), "maxLength");
  CHECK(objective == nullptr);
}

}  // namespace coppice::test
