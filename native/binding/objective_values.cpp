#include "binding/objective_values.h"

#include <initializer_list>
#include <utility>

#include "binding/values.h"

namespace coppice::binding {
namespace {

using namespace loss;

template <class Enum>
Enum enum_at(const Napi::Object& object, const char* key) {
  return static_cast<Enum>(int_at(object, key));
}

Corner corner_from(const Napi::Object& corner) {
  return {enum_at<Action>(corner, "action"), int_at(corner, "bound"), number_at(corner, "holdSlope")};
}

Side side_from(const Napi::Object& side) {
  return {enum_at<Shape>(side, "shape"),
          {int_at(side, "first"), int_at(side, "second")},
          corner_from(object_at(side, "low")),
          corner_from(object_at(side, "high"))};
}

Ratio ratio_from(const Napi::Object& ratio) {
  return {has(ratio, "denominator") ? std::optional(int_at(ratio, "denominator")) : std::nullopt,
          enum_at<RatioLevel>(ratio, "level"), bool_at(ratio, "pooled"), number_at(ratio, "minLog"),
          number_at(ratio, "maxLog")};
}

Regularizer regularizer_from(const Napi::Object& regularizer) {
  return {
      .estimator = enum_at<Estimator>(regularizer, "estimator"),
      .anchor = int_at(regularizer, "anchor"),
      .coefficient = int_at(regularizer, "coefficient"),
      .max_gap = number_at(regularizer, "maxGap"),
      .max_value = number_at(regularizer, "maxValue"),
      .max_slope = number_at(regularizer, "maxSlope"),
      .k2_slope = bool_at(regularizer, "k2Slope"),
      .times_ratio = bool_at(regularizer, "timesRatio"),
  };
}

template <class Convert, class Item = std::invoke_result_t<Convert, Napi::Object>>
std::vector<Item> list_at(const Napi::Object& object, const char* key, Convert convert) {
  std::vector<Item> items;
  for_each_at(object, key,
              [&](const Napi::Value& item) { items.push_back(convert(as<Napi::Object>(item))); });
  return items;
}

// Appends the term's regularizers to `regularizers`.
TokenTerm token_term_from(const Napi::Object& term, std::vector<Regularizer>& regularizers) {
  const std::vector<Regularizer> own = list_at(term, "regularizers", regularizer_from);
  regularizers.insert(regularizers.end(), own.begin(), own.end());
  return {
      .tokens = int_at(term, "tokens"),
      .factor = int_at(term, "factor"),
      .advantage = int_at(term, "advantage"),
      .weight = int_at(term, "weight"),
      .ratio = ratio_from(object_at(term, "ratio")),
      .positive = side_from(object_at(term, "positive")),
      .negative = side_from(object_at(term, "negative")),
      .first_regularizer = static_cast<int>(regularizers.size() - own.size()),
      .regularizer_count = static_cast<int>(own.size()),
      .entropy = int_at(term, "entropy"),
      .divergence = int_at(term, "divergence"),
      .offset = int_at(term, "offset"),
  };
}

SequenceTerm sequence_term_from(const Napi::Object& term) {
  return {
      .anchor = int_at(term, "anchor"),
      .average = bool_at(term, "average"),
      .log_odds = bool_at(term, "logOdds"),
      .slope = int_at(term, "slope"),
      .offset = int_at(term, "offset"),
      .factor = int_at(term, "factor"),
      .link = enum_at<Link>(term, "link"),
      .pairs = has(term, "pairs") ? std::optional(span_at<int32_t>(term, "pairs")) : std::nullopt,
      .chosen = number_at(term, "chosen"),
      .rejected = number_at(term, "rejected"),
      .margin = number_at(term, "margin"),
  };
}

Input input_from(const Napi::Object& input) {
  return {string_at(input, "name"), bool_at(input, "perToken") ? Level::kToken : Level::kSequence,
          has(input, "holdsLogprobs") && bool_at(input, "holdsLogprobs"), span_at<float>(input, "floats"),
          span_at<double>(input, "doubles")};
}

// Five numbers for each node.
std::vector<Node> nodes_from(std::span<const double> code) {
  std::vector<Node> nodes;
  for (; code.size() >= 5; code = code.subspan(5)) {
    const auto integer = [&](int index) { return static_cast<int>(code[index]); };
    nodes.push_back({static_cast<Op>(integer(0)), {integer(1), integer(2), integer(3)}, code[4]});
  }
  return nodes;
}

void push_record(Napi::Array list, std::initializer_list<std::pair<const char*, double>> fields) {
  Napi::Object record = Napi::Object::New(list.Env());
  for (const auto& [name, value] : fields) record.Set(name, value);
  list.Set(list.Length(), record);
}

}  // namespace

Objective objective_from(const Napi::Object& program) {
  std::vector<Regularizer> regularizers;
  const auto token_term = [&](const Napi::Object& term) { return token_term_from(term, regularizers); };
  return {
      .signals = nodes_from(span_at<double>(program, "signals")),
      .inputs = list_at(program, "inputs", input_from),
      .logprobs = int_at(program, "logprobs"),
      .entropy = int_at(program, "entropy"),
      .divergence = int_at(program, "divergence"),
      .token_terms = list_at(program, "tokenTerms", token_term),
      .regularizers = std::move(regularizers),
      .sequence_terms = list_at(program, "sequenceTerms", sequence_term_from),
      .local = bool_at(program, "local"),
  };
}

Packing packing_from(const Napi::Object& batch) {
  return {span_at<int32_t>(batch, "offsets"), span_at<uint8_t>(batch, "mask"),
          span_at<int32_t>(batch, "groups")};
}

Divergence divergence_from(const Napi::Object& teacher) {
  return {bool_at(teacher, "forward"), static_cast<float>(number_at(teacher, "extrapolation")),
          static_cast<float>(number_at(teacher, "minExtrapolation"))};
}

Napi::Object report(const Loss& loss, const Napi::Object& program) {
  const Napi::Env env = program.Env();
  const Napi::Array token_terms = Napi::Array::New(env);
  for (const TokenTally& tally : loss.token_tallies()) {
    push_record(token_terms, {{"tokens", tally.tokens},
                              {"clippedLow", tally.clipped_low},
                              {"clippedHigh", tally.clipped_high},
                              {"ratio", tally.ratio},
                              {"approximateKl", tally.approximate_kl},
                              {"importance", tally.importance},
                              {"importanceSquared", tally.importance_squared},
                              {"firstRegularizer", tally.first_regularizer}});
  }
  const Napi::Array sequence_terms = Napi::Array::New(env);
  for (const PairTally& tally : loss.pair_tallies()) {
    push_record(sequence_terms, {{"pairs", tally.pairs},
                                 {"chosenReward", tally.chosen_reward},
                                 {"rejectedReward", tally.rejected_reward},
                                 {"rankedRight", tally.ranked_right}});
  }
  std::vector<double> metrics;
  for (const Signal signal : span_at<int32_t>(program, "metrics"))
    metrics.push_back(loss.signals().mean(signal));
  Napi::Array statistics = Napi::Array::New(env);
  for (const Signal signal : span_at<int32_t>(program, "statistics")) {
    statistics.Set(statistics.Length(), to_js(env, loss.signals()[signal].values));
  }

  Napi::Object result = Napi::Object::New(env);
  result.Set("loss", loss.value());
  result.Set("tokenTerms", token_terms);
  result.Set("sequenceTerms", sequence_terms);
  result.Set("metrics", to_js(env, metrics));
  result.Set("statistics", statistics);
  return result;
}

}  // namespace coppice::binding
