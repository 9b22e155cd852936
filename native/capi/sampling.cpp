#include <algorithm>
#include <cmath>
#include <vector>

#include "capi/context.h"

namespace coppice::capi {

SamplingParams checked_params(const coppice_sampling& given) {
  require_within("temperature", given.temperature, 0);
  require_within("top_k", given.top_k, -1);
  require_within("top_p", given.top_p, 0, 1);
  require_within("min_p", given.min_p, 0, 1);
  require_within("adaptive_strength", given.adaptive_strength, 0, std::nextafter(1.0F, 0.0F));
  require_within("adaptive_min", given.adaptive_min, 0);
  require_within("adaptive_pivot", given.adaptive_pivot, given.adaptive_min);
  require_within("adaptive_max", given.adaptive_max, given.adaptive_pivot);
  return {given.temperature,
          std::max(given.top_k, 0),
          given.top_p,
          given.min_p,
          {given.adaptive_pivot, given.adaptive_min, given.adaptive_max, given.adaptive_strength}};
}

namespace {

std::vector<SampleQuery> sample_queries(std::span<const coppice_sampling> params, int rows) {
  std::vector<SampleQuery> queries(rows);
  const bool shared = params.size() == 1;
  for (int row = 0; row < rows; ++row) {
    const int index = shared ? 0 : row;
    const coppice_sampling& own = params[index];
    try {
      queries[row] = {
          row, checked_params(own), {own.seed, own.position, own.rng_stream + (shared ? row : 0)}};
    } catch (const Error& error) {
      throw Error(error.code(), element("params", index) + "." + error.what());
    }
  }
  return queries;
}

void require_finite_row(const TokenResult& result, int row) {
  if (result.token != kNoToken) return;
  throw Error("NON_FINITE",
              "logits: row " + std::to_string(row) + " holds NaN or +Infinity, or nothing but -Infinity");
}

// One for each row that is not masked.
std::vector<LogprobQuery> logprob_queries(const Matrix& logits, const coppice_targets& targets) {
  if (targets.count != logits.rows) {
    refuse("targets.count", "one for each of " + show(logits.rows) + " rows", std::to_string(targets.count));
  }
  require_within("temperature", targets.temperature, 0);
  const auto ids = span_of("targets.ids", targets.ids, logits.rows);
  std::vector<LogprobQuery> queries;
  for (int row = 0; row < logits.rows; ++row) {
    if (targets.mask && targets.mask[row] == 0) continue;
    const int id = ids[row];
    if (id < 0 || id >= logits.cols) {
      refuse(element("tokens", row), "a token id from 0 to " + show(logits.cols - 1), show(id));
    }
    queries.push_back({row, targets.temperature, id});
  }
  return queries;
}

// The sum of grad_logprobs * logprob + grad_entropy * entropy, whose gradient is what the chain rule asks
// for.
loss::Objective chain_rule(std::span<const float> grad_logprobs, std::span<const float> grad_entropy) {
  using namespace loss;
  enum : uint8_t { kZero, kOne, kMinusOne, kGradLogprob, kGradEntropy };
  const auto leaf = [](Op op, double value) { return Node{op, {-1, -1, -1}, value}; };
  const Side side{Shape::kLog, {kZero, kZero}, {Action::kPass, kZero, 1}, {Action::kPass, kZero, 1}};
  return {
      .signals = {leaf(Op::kConstant, 0), leaf(Op::kConstant, 1), leaf(Op::kConstant, -1),
                  leaf(Op::kInput, 0), grad_entropy.empty() ? leaf(Op::kConstant, 0) : leaf(Op::kInput, 1)},
      .inputs = {{"grad_logprobs", Level::kToken, false, grad_logprobs, {}},
                 {"grad_entropy", Level::kToken, false, grad_entropy, {}}},
      // Only the gradients are wanted. A logprob of -Infinity has one, but would make the value infinite.
      .logprobs = kZero,
      .entropy = kZero,
      .divergence = kZero,
      .token_terms = {{.tokens = kOne,
                       .factor = kMinusOne,
                       .advantage = kGradLogprob,
                       .weight = kOne,
                       .ratio = {std::nullopt, RatioLevel::kToken, false, 0, 0},
                       .positive = side,
                       .negative = side,
                       .first_regularizer = 0,
                       .regularizer_count = 0,
                       .entropy = kGradEntropy,
                       .divergence = kZero,
                       .offset = kZero}},
      .regularizers = {},
      .sequence_terms = {},
      .local = true,
  };
}

}  // namespace
}  // namespace coppice::capi

using namespace coppice;
using namespace coppice::capi;

coppice_status coppice_sample(coppice_context* context, const coppice_matrix* logits,
                              const coppice_sampling* params, int64_t params_count, coppice_token* tokens) {
  return guarded([&] {
    const Matrix matrix = matrix_of("logits", logits);
    if (params_count != 1 && params_count != matrix.rows) {
      refuse("params_count", "1, or one for each of " + show(matrix.rows) + " rows",
             std::to_string(params_count));
    }
    const auto out = span_of("tokens", tokens, matrix.rows);
    const std::vector<SampleQuery> queries =
        sample_queries(span_of("params", params, params_count), matrix.rows);
    std::vector<TokenResult> results(matrix.rows);
    Turn(context)->sample(matrix, queries, results);
    for (int row = 0; row < matrix.rows; ++row) {
      const TokenResult& result = results[row];
      require_finite_row(result, row);
      out[row] = {result.token, result.logprob, result.sampling_logprob, result.entropy};
    }
  });
}

coppice_status coppice_token_logprobs(coppice_context* context, const coppice_matrix* logits,
                                      const coppice_targets* targets, float* logprobs, float* entropy) {
  return guarded([&] {
    const Matrix matrix = matrix_of("logits", logits);
    const std::vector<LogprobQuery> queries = logprob_queries(matrix, required("targets", targets));
    std::ranges::fill(span_of("logprobs", logprobs, matrix.rows), 0.0F);
    std::ranges::fill(optional_span_of("entropy", entropy, matrix.rows), 0.0F);
    std::vector<TokenResult> results(queries.size());
    Turn(context)->token_logprobs(matrix, queries, results);
    for (size_t i = 0; i < queries.size(); ++i) {
      const int row = queries[i].row;
      require_finite_row(results[i], row);
      logprobs[row] = results[i].logprob;
      if (entropy) entropy[row] = results[i].entropy;
    }
  });
}

coppice_status coppice_token_logprobs_backward(coppice_context* context, const coppice_matrix* logits,
                                               const coppice_targets* targets, const float* grad_logprobs,
                                               const float* grad_entropy, void* grad_logits) {
  return guarded([&] {
    const Matrix matrix = matrix_of("logits", logits);
    logprob_queries(matrix, required("targets", targets));  // checks them
    const Matrix gradient = gradient_of("grad_logits", grad_logits, matrix.dtype, matrix);
    if (grad_logits != matrix.data) require_apart("grad_logits", gradient, matrix);

    const loss::Objective objective = chain_rule(span_of("grad_logprobs", grad_logprobs, matrix.rows),
                                                 optional_span_of("grad_entropy", grad_entropy, matrix.rows));
    const int offsets[] = {0, matrix.rows};
    const loss::Packing packing(offsets, optional_span_of("targets.mask", targets->mask, matrix.rows), {});
    loss::Loss loss(objective, packing);
    LogitsProblem problem{};
    problem.policy.rows = matrix;
    problem.tokens = {targets->ids, static_cast<size_t>(matrix.rows)};
    problem.temperature = targets->temperature;
    problem.gradient_scale = 1;
    problem.row_gradient = grad_logits;
    Turn(context)->logits_loss(problem, loss);
  });
}
