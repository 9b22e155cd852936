#include "engine/admission.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/inline.h"

namespace coppice {
namespace {

constexpr int kReviewSteps = 8;  // between looks at the running sequences, and at one that was refused

// The share of its work that the last sequence to start may expect to lose. The others lose far less.
constexpr float kTolerableLoss = 0.1F;
// Whatever the forecast gets wrong, losses stay near this share of the generated tokens: the tolerance falls
// by a factor of e for each kDebtScale of the cache that has been lost beyond it.
constexpr float kLossBudget = 0.03F;
constexpr float kDebtScale = 0.15F;
constexpr float kDoomedChance = 0.6F;
constexpr float kGuessingShare = 0.25F;  // of the cache
// A cache that has held nobody back may fill this far before anybody stops. The first ends often come sooner.
constexpr float kStoppingShare = 0.6F;

// Starts are spaced out if the work comes to kCrowded caches, and a length's mean deviation is within
// kPacedSpread of it. Lengths that vary more drift apart by themselves.
constexpr float kCrowded = 1.1F;
constexpr float kPacedSpread = 0.25F;
constexpr float kPaceMargin = 1.03F;

// The most blocks that it may yet take, with one for a copy of a partial block that it shares.
int most_new_blocks(const Sequence& sequence, const BlockPool& pool) {
  const Path& path = sequence.path;
  const bool may_copy = path.length % kBlockTokens != 0 && pool.references(path.blocks.back()) > 1;
  const int length = static_cast<int>(sequence.inputs.size()) + sequence.most_to_draw() - 1;
  return ceil_div(length, kBlockTokens) - static_cast<int>(path.blocks.size()) + (may_copy ? 1 : 0);
}

bool is_narrow(const PerScenario<int>& growth) {
  const float mean = mean_of(growth);
  float deviation = 0;
  for (const int tokens : growth) deviation += std::abs(static_cast<float>(tokens) - mean) / kScenarios;
  return deviation <= kPacedSpread * mean;
}

}  // namespace

Admission::Admission(const BlockPool& pool, int max_length)
    : pool_(pool), lengths_(max_length), turns_(max_length), cache_(pool.capacity(), max_length) {}

bool Admission::arrive(SequenceGroup& group, size_t running, size_t waiting) {
  if (waiting == 0) pace_debt_ = 0;
  if (running + waiting == 0) is_tight_ = false;
  lengths_.add(group);
  return turns_.arrive(group, step_);
}

void Admission::leave(Sequence& sequence) {
  if (!sequence.has_run) return;
  lengths_.end(sequence);
  if (!sequence.group->generation() || sequence.output.finish == Finish::kAbort) return;
  const std::vector<int>& blocks = sequence.path.blocks;
  const auto own =
      std::ranges::partition_point(blocks, [&](int block) { return pool_.references(block) > 1; });
  turns_.leave(sequence, static_cast<int>(blocks.end() - own) * kBlockTokens, step_);
}

size_t Admission::begin_step(Running running) {
  forecast_count_ = bounded_count_ = 0;
  most_new_blocks_ = 0;
  pace_debt_ = running.empty() ? 0 : std::max(pace_debt_, 0.0F) - capacity();
  loss_debt_ =
      std::clamp(loss_debt_ - kLossBudget * static_cast<float>(running.size()), 0.0F, capacity() / 2);
  turns_.stop_expecting(step_);
  if (++step_ % kReviewSteps != 0 && !running.empty()) return running.size();

  lengths_.observe(running);
  size_t kept = running.size();
  const bool may_stop =
      is_tight_ || static_cast<float>(pool_.held() * kBlockTokens) >= kStoppingShare * capacity();
  if (may_stop && kept > 1 && !needs_no_forecast(*running.back(), 0, running.first(kept - 1)) &&
      is_doomed(running)) {
    is_tight_ = true;
    size_t doomed = std::exchange(kept, 1);
    while (kept + 1 < doomed) {
      const size_t middle = (kept + doomed) / 2;
      (is_doomed(running.first(middle)) ? doomed : kept) = middle;
    }
  }
  forecast_count_ = bounded_count_ = 0;
  most_new_blocks_ = 0;
  return kept;
}

// Whether the last of them will probably have to give way.
bool Admission::is_doomed(Running running) {
  forecast_count_ = 0;
  forecast(running);
  return cache_.risk().chance > kDoomedChance;
}

bool Admission::is_open(Running running) const {
  if (running.empty()) return true;
  return pace_debt_ <= 0 && (step_ >= retry_step_ || 16 * running.size() < 15 * refused_beside_);
}

bool Admission::admit(Sequence& sequence, int blocks, Running running, Backlog backlog) {
  const bool is_safe =
      needs_no_forecast(sequence, blocks, running) || accepts_risk(sequence, running, backlog);
  if (!is_safe && !running.empty()) {
    is_tight_ = true;
    refused_beside_ = running.size();
    retry_step_ = step_ + std::min<int64_t>(1 + std::ssize(running) / 16, kReviewSteps);
    return false;
  }
  if (!std::exchange(sequence.has_run, true)) lengths_.begin(sequence);
  if (sequence.seniority == 0) sequence.seniority = ++starts_;
  return true;
}

// True if all fit at their longest, or if it is too early to tell.
bool Admission::needs_no_forecast(const Sequence& last, int blocks, Running running) {
  for (; bounded_count_ < running.size(); ++bounded_count_)
    most_new_blocks_ += most_new_blocks(*running[bounded_count_], pool_);
  if (!is_tight_ && !turns_.expects_returns() &&
      most_new_blocks_ + most_new_blocks(last, pool_) <= pool_.available())
    return true;
  return !is_tight_ &&
         static_cast<float>((pool_.held() + blocks) * kBlockTokens) <= kGuessingShare * capacity() &&
         lengths_.is_guess(*last.group);
}

bool Admission::accepts_risk(const Sequence& sequence, Running running, Backlog backlog) {
  forecast(running);
  const PerScenario<int> growth = growth_of(sequence);
  cache_.add(sequence.path, static_cast<int>(sequence.inputs.size()), growth);
  ++forecast_count_;
  const CacheForecast::Risk risk = cache_.risk();
  const float steps = mean_of(growth);
  const float tolerance = kTolerableLoss * std::exp(-loss_debt_ / (kDebtScale * capacity()));
  if (risk.lost > tolerance * (steps + 1)) return false;

  const float to_come =
      std::min(static_cast<float>(backlog.sequences) * steps, static_cast<float>(backlog.most_tokens));
  if (risk.peak + to_come > kCrowded * capacity() && is_narrow(growth)) {
    // Usage swings by a sequence's size, and the peaks must fit. Too quick a pace costs more than too slow.
    const float swing = 1 + (risk.own + steps) / (2 * capacity());
    pace_debt_ += kPaceMargin * swing * (risk.own + steps / 2 + kBlockTokens) * steps;
  }
  return true;
}

void Admission::forecast(Running running) {
  if (forecast_count_ == 0) {
    cache_.clear();
    turns_.for_each_expected([&](const TurnForecast::Away& away) {
      static const Path no_blocks;
      PerScenario<int> growth{};
      turns_.add_later_turns(away.hash, away.length, growth);
      cache_.add(no_blocks, away.own_tokens, growth);
    });
  }
  for (; forecast_count_ < running.size(); ++forecast_count_) {
    const Sequence& sequence = *running[forecast_count_];
    cache_.add(sequence.path, static_cast<int>(sequence.inputs.size()), growth_of(sequence));
  }
}

PerScenario<int> Admission::growth_of(const Sequence& sequence) {
  PerScenario<int> growth = lengths_.remaining(sequence);
  for (int& tokens : growth) --tokens;  // The last one is never read.
  if (sequence.group->generation())
    turns_.add_later_turns(sequence.forecast_key(), static_cast<int>(sequence.inputs.size()), growth);
  return growth;
}

}  // namespace coppice
