#include "capi/objective.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "capi/presets.h"

namespace coppice::capi {
namespace {

constexpr int kBuiltInMetrics = 11;

Lines lines_of(std::string_view text) {
  const Words all = split(text, "\r\n");
  if (all.empty() || all[0] != "coppice-objective 1") {
    refuse("objective", "'coppice-objective 1' on the first line", all.empty() ? "nothing" : all[0]);
  }
  if (all.back() != "end") refuse("objective", "'end' on the last line", all.back());
  Lines lines;
  for (const std::string_view line : all) {
    const auto [path, value] = cut(line, ' ');
    if (!lines.emplace(path, value).second) refuse("objective", "one line for each path", line);
  }
  return lines;
}

coppice_objective* new_objective(Lines lines) {
  const Fields fields(lines);
  for (const char* list : {"token", "sequence", "other"}) fields["arrays"].text(list);
  const BoundObjective checked(fields, nullptr, true);
  return new coppice_objective{std::move(lines)};
}

double share(double part, double whole) { return whole > 0 ? part / whole : 0; }

}  // namespace

BoundObjective::BoundObjective(const Fields& fields, Batch* batch, bool from_logits)
    : fields_(fields),
      batch_(batch),
      binder_(objective_, batch, from_logits),
      reports_ratio_(fields.flag("reports.ratio")),
      reports_kl_(fields.flag("reports.kl")) {
  for (const Fields& term : fields.list("tokenTerms")) add_token_term(term);
  for (const Fields& term : fields.list("sequenceTerms")) add_sequence_term(term);
  objective_.local = !binder_.has_live_nodes() && objective_.sequence_terms.empty() &&
                     std::ranges::all_of(objective_.token_terms, [](const loss::TokenTerm& term) {
                       return term.ratio.level == loss::RatioLevel::kToken;
                     });
  objective_.logprobs = binder_.node("logprobs");
  objective_.entropy = signal(fields, "entropy");
  objective_.divergence = signal(fields, "divergence");

  const std::vector<Fields> metrics = fields.list("metrics");
  require_within("the number of metrics", static_cast<double>(metrics.size()), 0,
                 COPPICE_MAX_METRICS - kBuiltInMetrics);
  if (from_logits || batch->has("entropy")) metrics_.emplace_back("entropy", binder_.node("entropy"));
  for (const Fields& metric : metrics)
    metrics_.emplace_back(metric.text("name").c_str(), signal(metric, "signal"));

  if (const Fields teacher = fields["teacher"]; teacher.has("logits")) {
    divergence_ = {
        teacher.flag("forward"), static_cast<float>(teacher.number("extrapolation", 0)),
        static_cast<float>(teacher.number("minExtrapolation", teacher.has("contrast") ? 1e-12 : 0))};
  }
}

loss::Side BoundObjective::side_of(const Fields& side) {
  const auto corner_of = [&](const Fields& corner) -> loss::Corner {
    return {corner.choice("action", loss::Action::kHold), signal(corner, "bound"),
            corner.number("holdSlope")};
  };
  return {side.choice("shape", loss::Shape::kNft),
          {signal(side, "first"), signal(side, "second")},
          corner_of(side["low"]),
          corner_of(side["high"])};
}

loss::Ratio BoundObjective::ratio_of(const Fields& ratio) {
  const double min_log = ratio.number("minLog");
  return {ratio.has("denominator") ? std::optional(signal(ratio, "denominator")) : std::nullopt,
          ratio.choice("level", loss::RatioLevel::kClipThenMean), ratio.flag("pooled"), min_log,
          ratio.number("maxLog", min_log)};
}

void BoundObjective::add_token_term(const Fields& term) {
  const int first = static_cast<int>(objective_.regularizers.size());
  for (const Fields& regularizer : term.list("regularizers")) {
    objective_.regularizers.push_back({
        .estimator = regularizer.choice("estimator", loss::Estimator::kUrkl),
        .anchor = signal(regularizer, "anchor"),
        .coefficient = signal(regularizer, "coefficient"),
        .max_gap = regularizer.limit("maxGap"),
        .max_value = regularizer.limit("maxValue"),
        .max_slope = regularizer.limit("maxSlope"),
        .k2_slope = regularizer.flag("k2Slope"),
        .times_ratio = regularizer.flag("timesRatio"),
    });
  }
  objective_.token_terms.push_back({
      .tokens = signal(term, "tokens"),
      .factor = signal(term, "factor"),
      .advantage = signal(term, "advantage"),
      .weight = signal(term, "weight"),
      .ratio = ratio_of(term["ratio"]),
      .positive = side_of(term["positive"]),
      .negative = side_of(term["negative"]),
      .first_regularizer = first,
      .regularizer_count = static_cast<int>(objective_.regularizers.size()) - first,
      .entropy = signal(term, "entropy"),
      .divergence = signal(term, "divergence"),
      .offset = signal(term, "offset"),
  });
}

void BoundObjective::add_sequence_term(const Fields& term) {
  if (batch_ && batch_->has("weights") && batch_->input("weights").level == loss::Level::kToken) {
    refuse("weights", "one for each sequence, since the objective scores whole ones", "one for each token");
  }
  objective_.sequence_terms.push_back({
      .anchor = signal(term, "anchor"),
      .average = term.flag("average"),
      .log_odds = term.flag("logOdds"),
      .slope = signal(term, "slope"),
      .offset = signal(term, "offset"),
      .factor = signal(term, "factor"),
      .link = term.choice("link", loss::Link::kLinear),
      .pairs = term.has("pairs") ? std::optional(binder_.pairs(term.text("pairs"))) : std::nullopt,
      .chosen = term.number("chosen"),
      .rejected = term.number("rejected"),
      .margin = term.number("margin"),
  });
}

void BoundObjective::describe(LogitsProblem& problem) const {
  const auto source_of = [&](std::string_view key) -> std::optional<LogitsSource> {
    if (!fields_.has(key)) return std::nullopt;
    const LogitsSource source = batch_->teacher(fields_.text(key));
    const auto shape = [](const LogitsSource& of) {
      return show(of.rows.rows) + " by " + show(of.vocab_size());
    };
    if (shape(source) == shape(problem.policy)) return source;
    refuse(fields_.text(key), "the policy's shape, " + shape(problem.policy), shape(source));
  };
  problem.teacher = source_of("teacher.logits");
  if (problem.teacher) problem.contrast = source_of("teacher.contrast");
  problem.divergence = divergence_;
  problem.wants_mean = binder_.reads("meanLogprobs");
}

void BoundObjective::report(const loss::Loss& loss, coppice_loss& out) const {
  out.value = loss.value();
  out.metric_count = 0;
  // A later metric replaces an earlier one of its name.
  const auto set = [&](const char* name, double value) {
    int at = 0;
    while (at < out.metric_count && std::strcmp(out.metrics[at].name, name) != 0) ++at;
    out.metrics[at] = {name, value};
    out.metric_count = std::max(out.metric_count, at + 1);
  };
  if (!objective_.token_terms.empty()) {
    const loss::TokenTally& sums = loss.token_tallies()[0];
    if (reports_ratio_) {
      set("clipFraction", share(sums.clipped_low + sums.clipped_high, sums.tokens));
      set("clipLowFraction", share(sums.clipped_low, sums.tokens));
      set("clipHighFraction", share(sums.clipped_high, sums.tokens));
      set("ratio", share(sums.ratio, sums.tokens));
      set("approxKl", share(sums.approximate_kl, sums.tokens));
      set("effectiveSampleSize", share(sums.importance * sums.importance, sums.importance_squared));
    }
    if (reports_kl_) set("kl", share(sums.first_regularizer, sums.tokens));
  }
  if (!objective_.sequence_terms.empty() && objective_.sequence_terms[0].pairs) {
    const loss::PairTally& sums = loss.pair_tallies()[0];
    set("chosenReward", share(sums.chosen_reward, sums.pairs));
    set("rejectedReward", share(sums.rejected_reward, sums.pairs));
    set("accuracy", share(sums.ranked_right, sums.pairs));
  }
  for (const auto& [name, signal] : metrics_) set(name, loss.signals().mean(signal));
}

}  // namespace coppice::capi

using namespace coppice::capi;

coppice_status coppice_objective_preset(const char* name, const char* options,
                                        coppice_objective** objective) {
  return guarded([&] {
    required("objective", objective) = nullptr;
    *objective = new_objective(preset_lines(&required("name", name), options ? options : ""));
  });
}

coppice_status coppice_objective_parse(const char* text, coppice_objective** objective) {
  return guarded([&] {
    required("objective", objective) = nullptr;
    *objective = new_objective(lines_of(&required("text", text)));
  });
}

void coppice_objective_destroy(coppice_objective* objective) { delete objective; }
