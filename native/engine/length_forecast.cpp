#include "engine/length_forecast.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace coppice {
namespace {

// A bin remembers about this many samples, so that the forecast follows a policy that changes.
constexpr float kBinMemory = 128;
constexpr float kShapeMemory = 64;  // in prompts
constexpr size_t kPromptsPerGeneration = 1 << 15;

// A bin's prior, worth kPriorExposure samples, is the hazard before it, moved towards kLateHazard by a share
// of the way in logarithms. A share of 0.09 traces a log-normal with a deviation of 0.8.
constexpr float kPriorExposure = 12;
constexpr float kEarlyHazard = 0.001F;
constexpr float kLateHazard = 0.5F;
constexpr float kSlowestRise = 0.03F;
constexpr float kFastestRise = 0.2F;

// Wilson and Hilferty's approximation, and the series' first term where that fails, near 0.
double gamma_quantile(double shape, double level) {
  const double normal = 4.91 * (std::pow(level, 0.14) - std::pow(1 - level, 0.14));
  const double root = 1 - 1 / (9 * shape) + normal / (3 * std::sqrt(shape));
  return std::max(shape * root * root * root, std::pow(level * std::tgamma(shape + 1), 1 / shape));
}

double scale_hazard(double hazard, double shape) {
  return shape * std::expm1(std::min(hazard / shape, 60.0));
}

template <class Bins>
float share_of_bin(int bin, int64_t tokens) {
  return static_cast<float>(tokens) / static_cast<float>(Bins::start(bin + 1) - Bins::start(bin));
}

}  // namespace

LengthForecast::LengthForecast(int max_length)
    : counts_(Bins::of(max_length) + 1),
      new_counts_(counts_.size()),
      hazard_(counts_.size() + 1),
      scaled_hazard_(counts_.size() + 1) {
  for (int i = 0; i < kScenarios; ++i) exponential_quantiles_[i] = -std::log(quantile_level(i));
}

void LengthForecast::add(SequenceGroup& group) {
  if (group.has_known_length()) return;
  if (prompts_.size() == kPromptsPerGeneration) older_prompts_ = std::exchange(prompts_, {});
  std::shared_ptr<PromptLengths>& prompt = prompts_[group.prompt_hash];
  if (!prompt) {
    const auto older = older_prompts_.find(group.prompt_hash);
    prompt = older == older_prompts_.end() ? std::make_shared<PromptLengths>() : older->second;
  }
  group.prompt_lengths = prompt;
}

// Running samples take at most half of the places, so that a large group leaves what is known of its prompt.
void LengthForecast::begin(Sequence& sequence) {
  PromptLengths* prompt = sequence.group->prompt_lengths.get();
  if (!prompt) return;
  sequence.observed = std::max(0, sequence.group->generation()->edits.min_tokens);
  const int places = static_cast<int>(prompt->samples.size());
  if (2 * prompt->running == places) return;
  while (prompt->samples[prompt->next].state == PromptLengths::State::kRunning)
    prompt->next = (prompt->next + 1) % places;
  sequence.place_in_prompt = std::exchange(prompt->next, (prompt->next + 1) % places);
  prompt->samples[sequence.place_in_prompt] = {0, PromptLengths::State::kRunning};
  ++prompt->running;
}

void LengthForecast::end(Sequence& sequence) {
  PromptLengths* prompt = sequence.group->prompt_lengths.get();
  if (!prompt) return;
  record_progress(sequence);
  const Finish finish = sequence.output.finish;
  const bool stopped = finish == Finish::kStopToken || finish == Finish::kStopString;
  if (stopped) ++new_counts_[Bins::of(sequence.drawn() - 1)].stops;
  if (sequence.place_in_prompt < 0) return;
  prompt->samples[sequence.place_in_prompt].state =
      stopped ? PromptLengths::State::kStopped : PromptLengths::State::kCut;
  if (--prompt->running == 0) learn_shape(*prompt);
}

void LengthForecast::record_progress(Sequence& sequence) {
  const int drawn = sequence.drawn();
  while (sequence.observed < drawn) {
    const int bin = Bins::of(sequence.observed);
    const int end = static_cast<int>(std::min<int64_t>(drawn, Bins::start(bin + 1)));
    new_counts_[bin].exposure += share_of_bin<Bins>(bin, end - std::exchange(sequence.observed, end));
  }
  if (sequence.place_in_prompt >= 0)
    sequence.group->prompt_lengths->samples[sequence.place_in_prompt].length = drawn;
}

void LengthForecast::observe(std::span<Sequence* const> running) {
  for (Sequence* sequence : running) {
    if (sequence->group->prompt_lengths) record_progress(*sequence);
  }
  for (size_t bin = 0; bin < counts_.size(); ++bin) {
    const auto [stops, exposure] = std::exchange(new_counts_[bin], {});
    if (stops == 0 && exposure == 0) continue;
    const float kept = std::exp(-exposure / kBinMemory);
    counts_[bin] = {counts_[bin].stops * kept + stops, counts_[bin].exposure * kept + exposure};
    is_fitted_ = false;
  }
}

void LengthForecast::forget_prompts() {
  prompts_.clear();
  older_prompts_.clear();
}

// Adds the copula's log-density of the prompt's samples, for each shape.
void LengthForecast::learn_shape(const PromptLengths& prompt) {
  const auto has_begun = [](const PromptLengths::Sample& sample) { return sample.length > 0; };
  if (std::ranges::count_if(prompt.samples, has_begun) < 2) return;
  fit();
  for (size_t i = 0; i < kShapes.size(); ++i) {
    const double shape = kShapes[i];
    double score = 0;
    double scaled = 0;
    int stops = 0;
    for (const auto [length, state] : prompt.samples) {
      if (length == 0) continue;
      const int bin = Bins::of(length);
      const double hazard =
          std::lerp(hazard_[bin], hazard_[bin + 1], share_of_bin<Bins>(bin, length - Bins::start(bin)));
      scaled += scale_hazard(hazard, shape);
      if (state == PromptLengths::State::kStopped) score += std::log1p(stops++ / shape) + hazard / shape;
    }
    score -= (shape + stops) * std::log1p(scaled / shape);
    shape_scores_[i] += score - shape_scores_[i] / kShapeMemory;
  }
}

void LengthForecast::fit() {
  if (std::exchange(is_fitted_, true)) return;
  const double shape = kShapes[std::ranges::max_element(shape_scores_) - shape_scores_.begin()];
  if (std::exchange(shape_, shape) != shape) fit_factors();

  for (int scenario = 0; scenario < kScenarios; ++scenario) {
    const float rise = kSlowestRise * std::pow(kFastestRise / kSlowestRise, quantile_level(scenario));
    float hazard = 0;
    float total = 0;
    for (size_t bin = 0; bin < counts_.size(); ++bin) {
      hazard = std::max<float>(hazard, kEarlyHazard);
      const float prior = hazard * std::pow(kLateHazard / hazard, rise);
      hazard = (counts_[bin].stops + kPriorExposure * prior) / (counts_[bin].exposure + kPriorExposure);
      total += hazard;
      scaled_hazard_[bin + 1][scenario] = static_cast<float>(scale_hazard(total, shape));
      if (scenario == kScenarios / 2) hazard_[bin + 1] = total;
    }
  }
  int bins = static_cast<int>(counts_.size());
  while (bins > 0 && counts_[bins - 1].exposure == 0) --bins;
  seen_length_ = static_cast<int>(Bins::start(bins));
}

void LengthForecast::fit_factors() {
  factor_quantiles_.resize(PromptLengths().samples.size() + 1);
  for (size_t stops = 0; stops < factor_quantiles_.size(); ++stops) {
    for (int i = 0; i < kScenarios; ++i) {
      factor_quantiles_[stops][i] =
          static_cast<float>(gamma_quantile(shape_ + static_cast<double>(stops), quantile_level(i)));
    }
  }
}

PerScenario<float> LengthForecast::scaled_hazard_at(int length) const {
  const int bin = Bins::of(length);
  const float share = share_of_bin<Bins>(bin, length - Bins::start(bin));
  PerScenario<float> result = scaled_hazard_[bin];
  for (int i = 0; i < kScenarios; ++i) result[i] += share * (scaled_hazard_[bin + 1][i] - result[i]);
  return result;
}

// Given its samples, the factor is still gamma-distributed: stops add to the shape, and hazards to the rate.
PerScenario<float> LengthForecast::factors_of(const PromptLengths& prompt, uint64_t key) const {
  PerScenario<float> rates;
  rates.fill(static_cast<float>(shape_));
  int stops = 0;
  for (const auto [length, state] : prompt.samples) {
    if (length == 0) continue;
    const PerScenario<float> hazards = scaled_hazard_at(length);
    for (int i = 0; i < kScenarios; ++i) rates[i] += hazards[i];
    if (state == PromptLengths::State::kStopped) ++stops;
  }
  PerScenario<float> factors;
  for (int i = 0; i < kScenarios; ++i) factors[i] = factor_quantiles_[stops][quantile_in(i, key)] / rates[i];
  return factors;
}

// A sample stops once it has met an exponentially distributed amount of hazard.
PerScenario<int> LengthForecast::draw(const GenerateRequest& request, int drawn,
                                      const PerScenario<float>& factors, uint64_t key) const {
  const int from = std::max(drawn, request.edits.min_tokens);
  PerScenario<float> targets = scaled_hazard_at(from);
  for (int i = 0; i < kScenarios; ++i) targets[i] += exponential_quantiles_[quantile_in(i, key)] / factors[i];

  PerScenario<int> bins;
  bins.fill(Bins::of(from));
  for (int bin = Bins::of(from) + 1; bin <= Bins::of(request.max_tokens); ++bin) {
    for (int i = 0; i < kScenarios; ++i) bins[i] += scaled_hazard_[bin][i] <= targets[i] ? 1 : 0;
  }
  PerScenario<int> remaining;
  for (int i = 0; i < kScenarios; ++i) {
    const float before = scaled_hazard_[bins[i]][i];
    const float after = scaled_hazard_[bins[i] + 1][i];
    const float share = targets[i] < after ? (targets[i] - before) / (after - before) : 1;
    const int64_t start = Bins::start(bins[i]);
    const auto inside = static_cast<int64_t>(share * static_cast<float>(Bins::start(bins[i] + 1) - start));
    remaining[i] =
        static_cast<int>(std::clamp<int64_t>(start + inside + 1, from + 1, request.max_tokens)) - drawn;
  }
  return remaining;
}

PerScenario<int> LengthForecast::remaining(const Sequence& sequence) {
  const SequenceGroup& group = *sequence.group;
  if (!group.prompt_lengths) {
    PerScenario<int> known;
    known.fill(sequence.most_to_draw());
    return known;
  }
  fit();
  return draw(*group.generation(), sequence.drawn(), factors_of(*group.prompt_lengths, group.prompt_hash),
              sequence.forecast_key());
}

// With the same keys for every group, so that those of which the same is known tie.
float LengthForecast::expected(const SequenceGroup& group) {
  if (!group.prompt_lengths) return static_cast<float>(group.most_to_draw());
  fit();
  const PerScenario<float> factors = factors_of(*group.prompt_lengths, uint64_t{13} << 32);
  return mean_of(draw(*group.generation(), 0, factors, uint64_t{7} << 32));
}

bool LengthForecast::is_guess(const SequenceGroup& group) {
  if (!group.prompt_lengths) return false;
  fit();
  return seen_length_ < group.most_to_draw() && std::exp(-hazard_[Bins::of(seen_length_)]) > 0.25F;
}

bool LengthForecast::is_worth_probing(const SequenceGroup& group) const {
  const PromptLengths* prompt = group.prompt_lengths.get();
  return prompt && prompt->running == 0 && prompt->samples.front().length == 0 && shape_ <= 2;
}

}  // namespace coppice
