#include "kernels/loss/compile.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/check.h"
#include "core/error.h"

namespace coppice::loss {
namespace {

using Type = JsonValue::Type;
using Names = std::span<const std::string_view>;

// Keeps e^x, and with it every gradient, far inside float32. lib/objectives has it too.
constexpr double kMaxLog = 20;

enum class Over : uint8_t { kTokens, kPairs, kSequences, kGroups };
enum class Aggregate : uint8_t { kTokenMean, kSequenceMean, kSequenceSum, kConstant, kGroupMean, kSum };

// Each in the order of its enum.
constexpr std::string_view kOverNames[] = {"tokens", "pairs", "sequences", "groups"};
constexpr std::string_view kAggregateNames[] = {"token-mean", "sequence-mean", "sequence-sum",
                                                "constant",   "group-mean",    "sum"};
constexpr std::string_view kShapeNames[] = {"none", "ratio",    "weighted-log", "log", "log-ratio",
                                            "gate", "saturate", "gamma",        "nft"};
constexpr std::string_view kActionNames[] = {"pass", "zero", "mask", "hold"};
constexpr std::string_view kLevelNames[] = {"token", "sequence-mean", "sequence-sum", "clip-then-mean"};
constexpr std::string_view kLinkNames[] = {"logistic", "hinge", "square", "sigmoid", "linear"};

constexpr std::string_view kRouteNames[] = {"pooled", "local"};
constexpr std::string_view kDirectionNames[] = {"reverse", "forward"};

// For a positive advantage below and above the bounds, then for a negative one.
using Corners = std::array<Action, 4>;
constexpr std::string_view kRuleNames[] = {"none", "ppo", "two-side", "gppo", "aepo", "truncate", "topr"};
constexpr Corners kRules[] = {
    {Action::kPass, Action::kPass, Action::kPass, Action::kPass},
    {Action::kPass, Action::kZero, Action::kZero, Action::kPass},
    {Action::kZero, Action::kZero, Action::kZero, Action::kZero},
    {Action::kPass, Action::kHold, Action::kHold, Action::kPass},
    {Action::kPass, Action::kHold, Action::kZero, Action::kPass},
    {Action::kHold, Action::kHold, Action::kHold, Action::kHold},
    {Action::kHold, Action::kHold, Action::kPass, Action::kHold},
};

// A place in the source, which may be empty. A getter without a fallback refuses an empty one.
struct Field {
  const JsonValue* value;
  std::string_view owner;  // for messages, with `key`
  std::string_view key;

  bool is(Type type) const { return value && value->type == type; }
  bool is_word(std::string_view word) const { return is(Type::kString) && value->text == word; }
  Field operator[](std::string_view member) const {
    return {value ? value->find(member) : nullptr, key, member};
  }
  Field item(size_t index) const {
    return {value && index < value->items.size() ? &value->items[index] : nullptr, owner, key};
  }

  std::string name() const {
    return owner.empty() ? std::string(key) : std::string(owner).append(".").append(key);
  }
  [[noreturn]] void fail(std::string_view expected) const {
    refuse(name(), expected, value ? value->show() : "nothing");
  }

  // An object without other keys, unless it is empty: a misspelt option must not be ignored.
  void allow(std::initializer_list<std::string_view> known) const {
    if (!value) return;
    if (!is(Type::kObject)) fail("an object");
    for (const JsonEntry& entry : value->entries) {
      if (std::ranges::find(known, entry.key) != known.end()) continue;
      throw Error("INVALID_ARGUMENT", name() + ": unknown option '" + entry.key + "', expected " +
                                          one_of({known.begin(), known.end()}));
    }
  }

  // 0 if it is empty.
  size_t length() const {
    if (value && !is(Type::kList)) fail("an array");
    return value ? value->items.size() : 0;
  }

  double number(double min = -DBL_MAX) const {
    if (is(Type::kNumber) && std::isfinite(value->number) && value->number >= min) return value->number;
    fail(min == -DBL_MAX ? "a finite number" : "a finite number of at least " + show(min));
  }
  double number_or(double fallback, double min = -DBL_MAX) const { return value ? number(min) : fallback; }

  bool flag() const {
    if (value && !is(Type::kBool)) fail("true or false");
    return value && value->number != 0;
  }

  const std::string& text() const {
    if (!is(Type::kString)) fail("a string");
    return value->text;
  }

  template <class Enum = size_t>
  Enum choice(Names names) const {
    const auto found = std::ranges::find_if(names, [&](std::string_view each) { return is_word(each); });
    if (found == names.end()) fail(one_of(names));
    return static_cast<Enum>(found - names.begin());
  }
  template <class Enum = size_t>
  Enum choice_or_first(Names names) const {
    return value ? choice<Enum>(names) : Enum{};
  }

  static std::string one_of(Names names) {
    std::string text = "one of ";
    for (const std::string_view each : names)
      text.append(each == names[0] ? "'" : ", '").append(each).append("'");
    return text;
  }
};

// Operations that are written in terms of others.
struct Macro {
  std::string_view name;
  size_t arity;
  Signal (*expand)(Expressions& e, const Signal* x);
};

Signal mean_by(Expressions& e, Op sum, Signal x) {
  return e.apply(Op::kDiv, e.apply(sum, x), e.apply(sum, e.number(1)));
}

// The sample's, and 0 for fewer than two values.
Signal standard_deviation(Expressions& e, const Signal* x) {
  const Signal one = e.number(1);
  const Signal count = e.apply(Op::kSum, e.apply(Op::kWhere, x[0], one, one), one);
  const Signal gap = e.apply(Op::kSub, x[0], e.apply(Op::kMean, x[0], one));
  const Signal squares = e.apply(Op::kSum, e.apply(Op::kPow, gap, e.number(2)), one);
  const Signal freedom = e.apply(Op::kMax, e.apply(Op::kSub, count, one), one);
  return e.apply(Op::kPow, e.apply(Op::kDiv, squares, freedom), e.number(0.5));
}

constexpr Macro kMacros[] = {
    {"lt", 2, [](Expressions& e, const Signal* x) { return e.apply(Op::kGreater, x[1], x[0]); }},
    {"le", 2, [](Expressions& e, const Signal* x) { return e.apply(Op::kAtLeast, x[1], x[0]); }},
    {"not", 1,
     [](Expressions& e, const Signal* x) { return e.apply(Op::kWhere, x[0], e.number(0), e.number(1)); }},
    {"sqrt", 1, [](Expressions& e, const Signal* x) { return e.apply(Op::kPow, x[0], e.number(0.5)); }},
    {"clamp", 3,
     [](Expressions& e, const Signal* x) { return e.apply(Op::kMin, e.apply(Op::kMax, x[0], x[1]), x[2]); }},
    {"sequenceMean", 1, [](Expressions& e, const Signal* x) { return mean_by(e, Op::kSequenceSum, x[0]); }},
    {"groupMean", 1, [](Expressions& e, const Signal* x) { return mean_by(e, Op::kGroupSum, x[0]); }},
    {"std", 1, standard_deviation},
};

class Compiler {
 public:
  CompiledObjective run(const Field& source) && {
    if (!source["terms"].is(Type::kList)) source.fail("an objective, such as objectives.grpo()");
    source.allow({"name", "terms", "teacher", "metrics"});
    add_terms(source["terms"]);

    const auto input_if_used = [&](const char* name, Signal TokenTerm::* coefficient) {
      const auto uses = [&](const CompiledTokenTerm& each) { return each.term.*coefficient != zero_; };
      return std::ranges::any_of(out_.token_terms, uses) ? e_.input(name) : zero_;
    };
    out_.entropy = input_if_used("entropy", &TokenTerm::entropy);
    out_.divergence = input_if_used("divergence", &TokenTerm::divergence);
    if (source["teacher"].value) out_.teacher = teacher(source["teacher"]);
    if (out_.divergence != zero_) {
      if (!out_.teacher) source["teacher"].fail("one for `divergence`");
      out_.metrics.push_back({"kl", out_.divergence});
    }
    if (const Field metrics = source["metrics"]; metrics.value) {
      if (!metrics.is(Type::kObject)) metrics.fail("an object");
      for (const auto& [name, value] : metrics.value->entries) {
        out_.metrics.push_back({name, signal({&value, "metrics", name})});
      }
    }
    return std::move(out_);
  }

 private:
  void add_terms(const Field& terms) {
    std::vector<Field> token_terms;
    const Signal weights = e_.apply(Op::kGiven, e_.input("weights"), one_);
    for (const JsonValue& value : terms.value->items) {
      const Field term{&value, {}, "term"};
      if (!term.is(Type::kObject)) terms.fail("objects");
      if (const auto over = term["over"].choice_or_first<Over>(kOverNames); over == Over::kTokens) {
        token_terms.push_back(term);
      } else {
        out_.sequence_terms.push_back(sequence_term(term, over, weights));
      }
    }
    // The caller's weights leave a lone regularizer alone, unless the objective has nothing else.
    const auto has_shape = [](const Field& term) { return term["shape"].value != nullptr; };
    const bool has_surrogate = !out_.sequence_terms.empty() || std::ranges::any_of(token_terms, has_shape);
    for (const Field& term : token_terms)
      add_token_term(term, has_shape(term) || !has_surrogate ? weights : one_);
  }

  // `weights` go on the surrogate if there is one, and otherwise on the whole term.
  void add_token_term(const Field& source, Signal weights) {
    source.allow({"over", "tokens", "shape", "advantage", "weight", "ratio", "trust", "regularizers",
                  "entropy", "divergence", "offset", "aggregate", "maxLength", "scale"});
    const Field shape = source["shape"];
    const Field trust = source["trust"];
    const Field regularizers = source["regularizers"];
    CompiledTokenTerm compiled;
    for (size_t i = 0; i < regularizers.length(); ++i) {
      compiled.regularizers.push_back(regularizer(regularizers.item(i)));
    }
    const bool has_ratio = (shape.value && (!shape.is_word("log") || trust.value)) ||
                           std::ranges::any_of(compiled.regularizers, &Regularizer::times_ratio);
    if (out_.token_terms.empty()) {
      out_.reports_ratio = has_ratio;
      out_.reports_kl = regularizers.item(0)["anchor"].is_word("refLogprobs");
    }

    TokenTerm& term = compiled.term;
    const Signal scale = product(signal_or(source["scale"], one_), shape.value ? one_ : weights);
    term.tokens = signal_or(source["tokens"], one_);
    term.factor = e_.apply(Op::kDiv, scale, denominator(source));
    term.advantage = shape.value ? signal_or(source["advantage"], e_.input("advantages")) : zero_;
    term.weight = shape.value ? product(signal_or(source["weight"], one_), weights) : zero_;
    term.ratio = ratio(source["ratio"], has_ratio);
    const bool has_sides = shape.is(Type::kObject);
    if (has_sides) shape.allow({"positive", "negative"});
    if (shape.value) set_shape(term.positive, has_sides ? shape["positive"] : shape);
    if (shape.value) set_shape(term.negative, has_sides ? shape["negative"] : shape);
    if (!shape.value) term.positive = term.negative = {Shape::kNone, {zero_, zero_}, {}, {}};
    set_corners(term, trust);
    term.entropy = signal_or(source["entropy"], zero_);
    term.divergence = signal_or(source["divergence"], zero_);
    term.offset = signal_or(source["offset"], zero_);
    out_.token_terms.push_back(std::move(compiled));
  }

  // What a token's part of the term is divided by.
  Signal denominator(const Field& term) {
    const bool selects = term["tokens"].value != nullptr;
    const Signal length = e_.apply(
        Op::kSequenceSum, selects ? e_.apply(Op::kWhere, signal(term["tokens"]), one_, zero_) : one_);
    const Signal sequences = selects ? sum(e_.apply(Op::kGreater, length, zero_)) : e_.count("sequences");
    switch (term["aggregate"].choice_or_first<Aggregate>(kAggregateNames)) {
      case Aggregate::kTokenMean:
        return selects ? sum(length) : e_.count("tokens");
      case Aggregate::kSequenceMean:
        return e_.apply(Op::kMul, sequences, length);
      case Aggregate::kSequenceSum:
        return sequences;
      case Aggregate::kConstant:
        return e_.apply(Op::kMul, sequences, e_.number(term["maxLength"].number(1)));
      case Aggregate::kGroupMean:
        return e_.apply(Op::kMul, count_groups(length), e_.apply(Op::kGroupSum, length));
      default:
        return one_;
    }
  }

  // How many groups have a sequence where `counts` is not 0.
  Signal count_groups(Signal counts) {
    const Signal share = e_.apply(Op::kDiv, one_, e_.apply(Op::kGroupSum, one_));
    return sum(e_.apply(Op::kWhere, e_.apply(Op::kGroupSum, counts), share, zero_));
  }

  Ratio ratio(const Field& source, bool is_formed) {
    source.allow({"level", "route", "denominator", "clamp"});
    Ratio ratio{std::nullopt, source["level"].choice_or_first<RatioLevel>(kLevelNames),
                source["route"].choice_or_first(kRouteNames) == 0, -kMaxLog, kMaxLog};
    if (const Field given = source["denominator"]; is_formed && !given.is(Type::kNull)) {
      ratio.denominator = signal_or(given, e_.input("oldLogprobs"));
    }
    if (const Field clamp = source["clamp"]; clamp.value) {
      ratio.min_log = clamp.item(0).number();
      ratio.max_log = clamp.item(1).number(ratio.min_log);
    }
    return ratio;
  }

  // From a name, or [name, ...parameters].
  void set_shape(Side& side, const Field& source) {
    const bool is_list = source.is(Type::kList);
    side.shape = (is_list ? source.item(0) : source).choice<Shape>(kShapeNames);
    const size_t given = is_list ? source.length() - 1 : 0;
    const size_t needed = side.shape >= Shape::kGamma ? 2 : side.shape >= Shape::kGate ? 1 : 0;
    const bool has_optional = side.shape == Shape::kLogRatio && given == 1;
    if (given != needed && !has_optional)
      source.fail("its name and " + std::to_string(needed) + " parameters");
    side.parameters[0] = signal_or(source.item(1), zero_);
    side.parameters[1] = signal_or(source.item(2), zero_);
  }

  void set_corners(TokenTerm& term, const Field& trust) {
    trust.allow({"rule", "low", "high", "dual", "holdSlopes"});
    Corners actions = kRules[0];
    if (const Field rule = trust["rule"]; rule.is(Type::kList)) {
      for (size_t i = 0; i < actions.size(); ++i) actions[i] = rule.item(i).choice<Action>(kActionNames);
    } else if (trust.value) {
      actions = kRules[rule.choice(kRuleNames)];
    }
    const Signal low = trust.value ? signal(trust["low"]) : zero_;
    const Signal high = trust.value ? signal(trust["high"]) : zero_;
    const Field slopes = trust["holdSlopes"];
    const double below = slopes.value ? slopes.item(0).number() : 1;
    const double above = slopes.value ? slopes.item(1).number() : 1;
    term.positive.low = {actions[0], low, below};
    term.positive.high = {actions[1], high, above};
    term.negative.low = {actions[2], low, below};
    term.negative.high = {actions[3], high, above};
    if (trust["dual"].value) term.negative.high = {Action::kZero, signal(trust["dual"]), above};
  }

  Regularizer regularizer(const Field& source) {
    source.allow(
        {"estimator", "anchor", "coefficient", "maxGap", "maxValue", "maxSlope", "k2Slope", "timesRatio"});
    const auto estimator = source["estimator"].choice<Estimator>(kEstimatorNames);
    const bool exponentiates = estimator == Estimator::kK3 || estimator >= Estimator::kUfkl;
    return {
        .estimator = estimator,
        .anchor = signal(source["anchor"]),
        .coefficient = signal(source["coefficient"]),
        .max_gap = source["maxGap"].number_or(exponentiates ? kMaxLog : INFINITY, 0),
        .max_value = source["maxValue"].number_or(INFINITY, 0),
        .max_slope = source["maxSlope"].number_or(INFINITY, 0),
        .k2_slope = source["k2Slope"].flag(),
        .times_ratio = source["timesRatio"].flag(),
    };
  }

  CompiledSequenceTerm sequence_term(const Field& source, Over over, Signal weights) {
    source.allow({"over", "link", "anchor", "average", "logOdds", "slope", "offset", "weight", "pairs",
                  "chosen", "rejected", "margin"});
    std::optional<std::string> pairs;
    if (over == Over::kPairs) pairs = source["pairs"].value ? source["pairs"].text() : "pairs";
    const Signal count = pairs                   ? e_.count("pairs_" + *pairs)
                         : over == Over::kGroups ? count_groups(one_)
                                                 : e_.count("sequences");
    const SequenceTerm term{
        .anchor = signal(source["anchor"]),
        .average = source["average"].flag(),
        .log_odds = source["logOdds"].flag(),
        .slope = signal_or(source["slope"], one_),
        .offset = signal_or(source["offset"], zero_),
        .factor = e_.apply(Op::kDiv, product(signal_or(source["weight"], one_), weights), count),
        .link = source["link"].choice<Link>(kLinkNames),
        .pairs = std::nullopt,
        .chosen = source["chosen"].number_or(1),
        .rejected = source["rejected"].number_or(-1),
        .margin = source["margin"].number_or(0),
    };
    return {term, pairs};
  }

  static CompiledTeacher teacher(const Field& source) {
    source.allow({"logits", "direction", "contrast"});
    CompiledTeacher teacher{source["logits"].text(), std::nullopt,
                            source["direction"].choice_or_first(kDirectionNames) == 1};
    if (const Field contrast = source["contrast"]; contrast.value) {
      teacher.contrast = contrast["logits"].text();
      teacher.extrapolation = contrast["rate"].number(0);
      teacher.min_extrapolation = contrast["floor"].number(1e-12);
    }
    return teacher;
  }

  // Recursive: a source has a bounded depth.
  Signal signal(const Field& source) {
    if (source.is(Type::kNumber)) return e_.number(source.number());
    if (source.is(Type::kString)) return e_.input(source.text());
    if (!source.is(Type::kList)) source.fail("a signal: a number, a name or [operation, ...signals]");

    const Field head = source.item(0);
    const std::string_view name = head.is(Type::kString) ? std::string_view(head.text()) : "";
    const Operation* operation = find_operation(name);
    const Macro* macro = std::ranges::find(kMacros, name, &Macro::name);
    if (!operation && macro == std::end(kMacros)) head.fail("a known operation");
    const size_t arity = operation ? operation->arity : macro->arity;
    const size_t given = source.length() - 1;
    // The last operand of a reduction over the batch says where, and may be left out.
    const bool is_everywhere = operation && reduces_batch(operation->op) && given + 1 == arity;
    if (given != arity && !is_everywhere) source.fail(std::to_string(arity) + " operands");

    Signal operands[] = {-1, -1, -1};
    for (size_t i = 0; i < arity; ++i) operands[i] = i < given ? signal(source.item(i + 1)) : one_;
    return operation ? e_.apply(operation->op, operands[0], operands[1], operands[2])
                     : macro->expand(e_, operands);
  }

  Signal signal_or(const Field& source, Signal fallback) { return source.value ? signal(source) : fallback; }
  Signal product(Signal a, Signal b) { return a == one_ ? b : b == one_ ? a : e_.apply(Op::kMul, a, b); }
  Signal sum(Signal values) { return e_.apply(Op::kSum, values, one_); }

  CompiledObjective out_;
  Expressions& e_ = out_.expressions;
  Signal zero_ = e_.number(0);
  Signal one_ = e_.number(1);
};

}  // namespace

CompiledObjective compile(const JsonValue& source) { return Compiler().run({&source, {}, "objective"}); }

}  // namespace coppice::loss
