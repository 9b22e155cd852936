#include <cmath>

#include "binding/exports.h"
#include "binding/sampling_values.h"
#include "binding/values.h"
#include "core/thread_pool.h"

namespace coppice::binding {
namespace {

// One value for all rows, or one for each.
template <class T>
class PerRow {
 public:
  PerRow(const Napi::Object& object, const char* key, size_t rows) : values_(span_at<T>(object, key)) {
    if (values_.size() != 1) values_ = span_at<T>(object, key, rows);
  }
  T operator[](size_t row) const { return values_[values_.size() == 1 ? 0 : row]; }

 private:
  std::span<T> values_;
};

void require_finite(std::span<const TokenResult> results) {
  const auto failed = std::ranges::find(results, kNoToken, &TokenResult::token);
  if (failed == results.end()) return;
  throw Error("NON_FINITE", "logits: row " + std::to_string(failed - results.begin()) +
                                " holds NaN or +Infinity, or nothing but -Infinity");
}

// Writes one field of every item to out[key], unless that is left out.
template <class Item, class Field>
void scatter(const std::vector<Item>& items, Field Item::* field, const Napi::Object& out, const char* key) {
  const std::span<Field> target = optional_span_at<Field>(out, key, items.size());
  for (size_t i = 0; i < target.size(); ++i) target[i] = items[i].*field;
}

void write_results(const std::vector<TokenResult>& results, const Napi::Object& arguments) {
  require_finite(results);
  const auto out = object_at(arguments, "out");
  scatter(results, &TokenResult::token, out, "tokens");
  scatter(results, &TokenResult::logprob, out, "logprobs");
  scatter(results, &TokenResult::sampling_logprob, out, "samplingLogprobs");
  scatter(results, &TokenResult::entropy, out, "entropy");
}

Napi::Value sample(const Napi::Object& arguments) {
  const AdaptiveTemperature adaptive = adaptive_temperature_at(arguments, "adaptiveTemperature");
  const Matrix logits = matrix_at(arguments, "logits");
  const PerRow<float> temperature(arguments, "temperature", logits.rows);
  const PerRow<int32_t> top_k(arguments, "topK", logits.rows);
  const PerRow<float> top_p(arguments, "topP", logits.rows);
  const PerRow<float> min_p(arguments, "minP", logits.rows);
  const PerRow<uint64_t> seed(arguments, "seed", logits.rows);
  const PerRow<double> position(arguments, "position", logits.rows);
  const PerRow<uint32_t> stream(arguments, "rngStream", logits.rows);

  std::vector<SampleQuery> queries(logits.rows);
  for (int row = 0; row < logits.rows; ++row) {
    queries[row] = {row,
                    {temperature[row], top_k[row], top_p[row], min_p[row], adaptive},
                    {seed[row], static_cast<uint64_t>(position[row]), stream[row]}};
  }
  std::vector<TokenResult> results(logits.rows);
  backend_for(arguments)->sample(logits, queries, results);
  write_results(results, arguments);
  return arguments.Env().Undefined();
}

Napi::Value token_logprobs(const Napi::Object& arguments) {
  const Matrix logits = matrix_at(arguments, "logits");
  const PerRow<float> temperature(arguments, "temperature", logits.rows);
  const auto tokens = span_at<int32_t>(arguments, "tokens", logits.rows);

  std::vector<LogprobQuery> queries(logits.rows);
  for (int row = 0; row < logits.rows; ++row) {
    queries[row] = {row, temperature[row], tokens[row]};
    if (queries[row].token < 0 || queries[row].token >= logits.cols) {
      throw Error("INVALID_ARGUMENT", "tokens: an id is outside the vocabulary");
    }
  }
  std::vector<TokenResult> results(logits.rows);
  backend_for(arguments)->token_logprobs(logits, queries, results);
  write_results(results, arguments);
  return arguments.Env().Undefined();
}

Napi::Value mean_logprobs(const Napi::Object& arguments) {
  const Matrix logits = matrix_at(arguments, "logits");
  const PerRow<float> temperature(arguments, "temperature", logits.rows);
  const cpu::KernelTable& kernels = kernels_for(arguments);
  std::vector<float> means(logits.rows);
  parallel_rows(logits.rows, logits.cols, threads_for(arguments), [&](int index) {
    LogitsRow row{};
    row.logits = {logits.row(index), logits.dtype, 1, logits.cols};
    row.temperature = temperature[index];
    row.wants_mean = true;
    loss::RowValues values{};
    means[index] = kernels.logits_row(row, values) ? values.mean_logprob : NAN;
  });
  return to_js(arguments.Env(), means);
}

Napi::Value top_tokens(const Napi::Object& arguments) {
  const Matrix logits = matrix_at(arguments, "logits");
  const PerRow<float> temperature(arguments, "temperature", logits.rows);
  const int count = int_at(arguments, "count");
  if (count < 1 || count > logits.cols) throw Error("INVALID_ARGUMENT", "topLogprobs: out of range");

  std::vector<RankedToken> ranked(static_cast<size_t>(logits.rows) * count);
  std::vector<TopQuery> queries(logits.rows);
  for (int row = 0; row < logits.rows; ++row) {
    queries[row] = {row, temperature[row], count, &ranked[static_cast<size_t>(row) * count]};
  }
  backend_for(arguments)->top_tokens(logits, queries);
  const auto out = object_at(arguments, "out");
  scatter(ranked, &RankedToken::token, out, "tokens");
  scatter(ranked, &RankedToken::logprob, out, "logprobs");
  return arguments.Env().Undefined();
}

}  // namespace

void export_sampling(Napi::Object exports) {
  export_function(exports, "sample", sample);
  export_function(exports, "tokenLogprobs", token_logprobs);
  export_function(exports, "meanLogprobs", mean_logprobs);
  export_function(exports, "topTokens", top_tokens);
}

}  // namespace coppice::binding
