#include "engine/turn_forecast.h"

#include <algorithm>
#include <cmath>

namespace coppice {
namespace {

constexpr float kDepartureMemory = 128;
constexpr float kMostLikelyReturn = 0.9F;  // Until the first episodes end, every turn has come back.

}  // namespace

void TurnForecast::leave(const Sequence& sequence, int own_tokens, int64_t step) {
  away_.resize(kPlaces);
  away_[sequence.inputs_hash % kPlaces] = {sequence.inputs_hash, step,
                                           sequence.seniority,   static_cast<int>(sequence.inputs.size()),
                                           sequence.drawn(),     own_tokens};
  for (float* sum : {&departures_, &returns_, &turn_tokens_, &steps_away_}) *sum -= *sum / kDepartureMemory;
  ++departures_;
  if (!expects_returns()) return;
  recent_.push_back({sequence.inputs_hash, step});
  update_quantiles();
}

void TurnForecast::stop_expecting(int64_t step) {
  if (!expects_returns()) return recent_.clear();
  const auto patience = static_cast<int64_t>(2 * steps_away_ / returns_);
  while (!recent_.empty() && (step - recent_.front().step > patience || recent_.size() > kPlaces))
    recent_.pop_front();
}

bool TurnForecast::arrive(SequenceGroup& group, int64_t step) {
  if (away_.empty() || !group.generation()) return false;
  const std::vector<int>& prompt = group.input().prompt;
  Away* latest = nullptr;
  uint64_t hash = 0;
  for (const int token : prompt) {
    hash = extend_hash(hash, token);
    if (Away& away = away_[hash % kPlaces]; away.hash == hash) latest = &away;
  }
  if (!latest) return false;
  for (Sequence& sequence : group.sequences) sequence.seniority = latest->seniority;
  ++returns_;
  turn_tokens_ += static_cast<float>(std::ssize(prompt) - latest->length + latest->drawn);
  steps_away_ += static_cast<float>(step - latest->step);
  *latest = {};
  update_quantiles();
  return true;
}

// The number of later turns is geometric.
void TurnForecast::update_quantiles() {
  const float log_chance = std::log(std::min<float>(returns_ / departures_, kMostLikelyReturn));
  for (int i = 0; i < kScenarios; ++i) {
    const float tokens = std::floor(std::log(quantile_level(i)) / log_chance) * turn_tokens_ / returns_;
    later_tokens_[i] = static_cast<int>(std::min(tokens, static_cast<float>(max_length_)));
  }
}

void TurnForecast::add_later_turns(uint64_t key, int length, PerScenario<int>& growth) const {
  if (!expects_returns()) return;
  const uint64_t own_key = extend_hash(key, 0);
  for (int i = 0; i < kScenarios; ++i)
    growth[i] += std::clamp(max_length_ - length - growth[i], 0, later_tokens_[quantile_in(i, own_key)]);
}

}  // namespace coppice
