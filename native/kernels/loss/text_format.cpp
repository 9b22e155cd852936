// A compiled objective as text: on each line a path and its value. One description of the lines serves both
// the writer and the reader.
#include <algorithm>
#include <cmath>
#include <map>

#include "core/check.h"
#include "kernels/loss/batch.h"
#include "kernels/loss/compile.h"

namespace coppice::loss {
namespace {

constexpr std::string_view kFirstLine = "coppice-objective 1";

class TextWriter {
 public:
  explicit TextWriter(const Expressions& expressions) : expressions_(expressions) {
    for (Signal each = 0; each < static_cast<Signal>(expressions.size()); ++each) {
      if (expressions[each].op == Op::kInput) require_word(expressions[each].name);
    }
  }

  void signal(const std::string& path, Signal value) { line(path, expressions_.text(value)); }
  void number(const std::string& path, double value, double /*min*/ = 0) { line(path, exact_text(value)); }
  void limit(const std::string& path, double value) {
    line(path, std::isinf(value) ? "Infinity" : exact_text(value));
  }
  void word(const std::string& path, const std::string& value) {
    require_word(value);
    line(path, value);
  }
  template <class Enum>
  void choice(const std::string& path, Enum value, Enum /*last*/) {
    number(path, static_cast<int>(value));
  }
  template <class T>
  T* optional(const std::string& /*path*/, std::optional<T>& value) {
    return value ? &*value : nullptr;
  }
  template <class T>
  void resize(const std::string& /*path*/, std::vector<T>& /*items*/) {}

  void line(std::string_view path, std::string_view value) {
    text.append(path).append(" ").append(value) += '\n';
  }

  std::string text = std::string(kFirstLine) + '\n';

 private:
  static void require_word(const std::string& name) {
    const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
    const auto fits = [&](char c) {
      return is_digit(c) || c == '_' || ((c | ' ') >= 'a' && (c | ' ') <= 'z');
    };
    if (!name.empty() && !is_digit(name[0]) && std::ranges::all_of(name, fits)) return;
    refuse("a name in the objective", "letters, digits and underscores", "'" + name + "'");
  }

  const Expressions& expressions_;
};

// Each method throws if its line is missing, or holds something else.
class TextReader {
 public:
  TextReader(std::string_view text, Expressions& expressions) : expressions_(expressions) {
    const std::vector<std::string_view> all = split(text, "\r\n");
    if (all.empty() || all[0] != kFirstLine) {
      refuse("objective", "'coppice-objective 1' on the first line", all.empty() ? "nothing" : all[0]);
    }
    if (all.back() != "end") refuse("objective", "'end' on the last line", all.back());
    for (const std::string_view line : all) {
      if (!lines_.insert(cut(line, ' ')).second) refuse("objective", "one line for each path", line);
    }
  }

  void signal(const std::string& path, Signal& value) { value = expressions_.parse(at(path)); }
  void number(const std::string& path, double& value, double min = -DBL_MAX) const {
    const std::optional<double> parsed = parse_number(at(path));
    if (!parsed) refuse(path, "a finite number", at(path));
    require_within(path, value = *parsed, min, DBL_MAX);
  }
  void limit(const std::string& path, double& value) const {
    value = INFINITY;
    if (at(path) != "Infinity") number(path, value, 0);
  }
  void word(const std::string& path, std::string& value) const { value = at(path); }
  template <class Enum>
  void choice(const std::string& path, Enum& value, Enum last) const {
    double index = 0;
    number(path, index, 0);
    const int most = static_cast<int>(last);
    if (index > most || index != std::floor(index)) refuse(path, "an integer up to " + show(most), at(path));
    value = static_cast<Enum>(static_cast<int>(index));
  }
  // Null unless there is a line at `path`.
  template <class T>
  T* optional(const std::string& path, std::optional<T>& value) const {
    return lines_.contains(path) ? &value.emplace() : nullptr;
  }
  // To as many as there are of path.0, path.1, ...
  template <class T>
  void resize(const std::string& path, std::vector<T>& items) const {
    for (;; items.emplace_back()) {
      const std::string prefix = path + "." + std::to_string(items.size()) + ".";
      const auto next = lines_.lower_bound(prefix);
      if (next == lines_.end() || !next->first.starts_with(prefix)) return;
    }
  }

 private:
  std::string_view at(const std::string& path) const {
    const auto line = lines_.find(path);
    if (line == lines_.end()) refuse("objective", "a line for " + path, "none");
    return line->second;
  }

  Expressions& expressions_;
  std::map<std::string_view, std::string_view> lines_;
};

// In what follows, `io` is a writer or a reader, and `at` is a path with its final dot.

template <class Item>
void transfer_list(auto& io, const std::string& path, std::vector<Item>& items, const auto& transfer_item) {
  io.resize(path, items);
  for (size_t i = 0; i < items.size(); ++i) transfer_item(path + "." + std::to_string(i) + ".", items[i]);
}

void transfer(auto& io, const std::string& at, Regularizer& regularizer) {
  io.choice(at + "estimator", regularizer.estimator, Estimator::kUrkl);
  io.signal(at + "anchor", regularizer.anchor);
  io.signal(at + "coefficient", regularizer.coefficient);
  io.limit(at + "maxGap", regularizer.max_gap);
  io.limit(at + "maxValue", regularizer.max_value);
  io.limit(at + "maxSlope", regularizer.max_slope);
  io.choice(at + "k2Slope", regularizer.k2_slope, true);
  io.choice(at + "timesRatio", regularizer.times_ratio, true);
}

void transfer(auto& io, const std::string& at, Ratio& ratio) {
  io.choice(at + "level", ratio.level, RatioLevel::kClipThenMean);
  io.choice(at + "pooled", ratio.pooled, true);
  if (Signal* given = io.optional(at + "denominator", ratio.denominator))
    io.signal(at + "denominator", *given);
  io.number(at + "minLog", ratio.min_log);
  io.number(at + "maxLog", ratio.max_log, ratio.min_log);
}

void transfer(auto& io, const std::string& at, Corner& corner) {
  io.choice(at + "action", corner.action, Action::kHold);
  io.signal(at + "bound", corner.bound);
  io.number(at + "holdSlope", corner.hold_slope);
}

void transfer(auto& io, const std::string& at, Side& side) {
  io.choice(at + "shape", side.shape, Shape::kNft);
  io.signal(at + "first", side.parameters[0]);
  io.signal(at + "second", side.parameters[1]);
  transfer(io, at + "low.", side.low);
  transfer(io, at + "high.", side.high);
}

void transfer(auto& io, const std::string& at, CompiledTokenTerm& compiled) {
  TokenTerm& term = compiled.term;
  transfer_list(io, at + "regularizers", compiled.regularizers,
                [&](const std::string& path, Regularizer& each) { transfer(io, path, each); });
  io.signal(at + "tokens", term.tokens);
  io.signal(at + "factor", term.factor);
  io.signal(at + "advantage", term.advantage);
  io.signal(at + "weight", term.weight);
  transfer(io, at + "ratio.", term.ratio);
  transfer(io, at + "positive.", term.positive);
  transfer(io, at + "negative.", term.negative);
  io.signal(at + "entropy", term.entropy);
  io.signal(at + "divergence", term.divergence);
  io.signal(at + "offset", term.offset);
}

void transfer(auto& io, const std::string& at, CompiledSequenceTerm& compiled) {
  SequenceTerm& term = compiled.term;
  if (std::string* name = io.optional(at + "pairs", compiled.pairs)) io.word(at + "pairs", *name);
  io.choice(at + "link", term.link, Link::kLinear);
  io.signal(at + "anchor", term.anchor);
  io.choice(at + "average", term.average, true);
  io.choice(at + "logOdds", term.log_odds, true);
  io.signal(at + "slope", term.slope);
  io.signal(at + "offset", term.offset);
  io.signal(at + "factor", term.factor);
  io.number(at + "chosen", term.chosen);
  io.number(at + "rejected", term.rejected);
  io.number(at + "margin", term.margin);
}

void transfer(auto& io, const std::string& at, CompiledTeacher& teacher) {
  io.word(at + "logits", teacher.logits);
  if (std::string* name = io.optional(at + "contrast", teacher.contrast)) io.word(at + "contrast", *name);
  io.choice(at + "forward", teacher.forward, true);
  io.number(at + "extrapolation", teacher.extrapolation, 0);
  io.number(at + "minExtrapolation", teacher.min_extrapolation, teacher.contrast ? 1e-12 : 0);
}

void transfer(auto& io, const std::string& at, CompiledMetric& metric) {
  io.word(at + "name", metric.name);
  io.signal(at + "signal", metric.signal);
}

void transfer_objective(auto& io, CompiledObjective& objective) {
  const auto item = [&](const std::string& at, auto& each) { transfer(io, at, each); };
  transfer_list(io, "tokenTerms", objective.token_terms, item);
  transfer_list(io, "sequenceTerms", objective.sequence_terms, item);
  io.signal("entropy", objective.entropy);
  io.signal("divergence", objective.divergence);
  if (CompiledTeacher* teacher = io.optional("teacher.logits", objective.teacher)) item("teacher.", *teacher);
  io.choice("reports.ratio", objective.reports_ratio, true);
  io.choice("reports.kl", objective.reports_kl, true);
  transfer_list(io, "metrics", objective.metrics, item);
}

}  // namespace

std::string to_text(CompiledObjective objective) {
  TextWriter writer(objective.expressions);
  transfer_objective(writer, objective);
  // Part of the format, though this reader has the same lists built in.
  writer.line("arrays.token", kTokenArrays);
  writer.line("arrays.sequence", kSequenceArrays);
  writer.line("arrays.other", kOtherArrays);
  return writer.text + "end\n";
}

CompiledObjective from_text(std::string_view text) {
  CompiledObjective objective;
  TextReader reader(text, objective.expressions);
  transfer_objective(reader, objective);
  return objective;
}

}  // namespace coppice::loss
