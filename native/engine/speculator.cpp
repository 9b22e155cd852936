#include "engine/speculator.h"

#include <algorithm>
#include <cmath>

namespace coppice {
namespace {

// The drafter gets this share of the steps' time. If that is too little for all sequences, the oldest use it.
constexpr double kHostShare = 0.01;
constexpr double kLookupSeconds = 4e-7;  // with a table that has outgrown the caches
constexpr double kMostSavedLookups = 1e5;

constexpr double kDoubt = 1.05;  // a row must promise this many times its cost
constexpr int kForcedDraftTokens = 3;

// The positions of KV that are read for this sequence's sake. Its siblings share the prompt's.
double own_positions(const Sequence& sequence, int position) {
  const SequenceGroup& group = *sequence.group;
  const auto prompt = static_cast<double>(group.input().prompt.size());
  return position + 1 - prompt + prompt / static_cast<double>(group.unfinished);
}

Drafter::Context draft_context(const Sequence& sequence, std::span<const int> tokens, float hit_rate) {
  const SequenceGroup& group = *sequence.group;
  return {group.prompt_hash, group.id * 17 + sequence.output.index, tokens, hit_rate};
}

}  // namespace

void Speculator::add_drafts(Scheduler& scheduler, const Step& step) {
  const bool always = mode_ == Speculation::kAlways;
  // Drafts would upset the forecast on which a tight cache is shared out.
  if (mode_ == Speculation::kOff || (!always && scheduler.is_short_of_cache())) return;
  double rows = step.row_count();
  auto outputs = static_cast<double>(step.output_rows.size());
  double products = cost_.products(rows, outputs);
  const double weights_share = std::max(0.0, products / rows - cost_.row());

  candidates_.clear();
  offers_.clear();
  for (const LogitsRequest& wanted : step.logits_requests) {
    Sequence& sequence = *wanted.sequence;
    if (sequence.shown < sequence.drawn()) continue;
    const int room = std::min(scheduler.draft_room(wanted), kMaxDraftTokens);
    if (room == 0) continue;
    const double attention = cost_.attend() * (wanted.position + 1);
    const double shared = weights_share + cost_.read() * own_positions(sequence, wanted.position);
    const int known = std::min(wanted.position + 1, Drafter::kContextTokens);
    candidates_.push_back({&sequence,
                           room,
                           0,
                           1,
                           sequence.hit_rate,
                           cost_.row() + attention + shared / pace_,
                           attention,
                           known,
                           {}});
    std::copy(sequence.inputs.end() - known, sequence.inputs.end(), candidates_.back().tokens.begin());
    offer_next(static_cast<int>(candidates_.size()) - 1);
  }

  for (int left = scheduler.rows_left(); left > 0 && !offers_.empty();) {
    std::ranges::pop_heap(offers_, std::less<>());
    const Offer offer = offers_.back();
    offers_.pop_back();
    Candidate& candidate = candidates_[offer.candidate];
    const double with_row = cost_.products(rows + 1, outputs + 1);
    if (!always && offer.gain < kDoubt * (with_row - products)) break;
    if (always && candidate.drafted >= kForcedDraftTokens && candidate.chance < 0.5F) continue;
    products = with_row;
    ++rows;
    ++outputs;
    --left;
    ++candidate.drafted;
    if (--candidate.room > 0) offer_next(offer.candidate);
  }
  for (const Candidate& each : candidates_) {
    if (each.drafted > 0)
      scheduler.add_draft(*each.sequence, std::span(each.tokens).subspan(each.known, each.drafted));
  }
}

void Speculator::offer_next(int index) {
  --lookups_;  // This may run into debt, which leaves fewer sequences up to date for the next step.
  Candidate& candidate = candidates_[index];
  const Sequence& sequence = *candidate.sequence;
  const int length = candidate.known + candidate.drafted;
  const auto [token, chance] =
      drafter_.guess(draft_context(sequence, std::span(candidate.tokens).first(length), candidate.hit_rate));
  const std::vector<int>& stops = sequence.group->generation()->stop_tokens;
  if (std::ranges::find(stops, token) != stops.end()) return;  // Nothing is drawn after it.
  candidate.tokens[length] = token;
  candidate.chance *= chance;
  candidate.hit_rate = Drafter::next_hit_rate(candidate.hit_rate, true);
  offers_.push_back({candidate.chance * candidate.saving - candidate.attention, index});
  std::ranges::push_heap(offers_, std::less<>());
}

void Speculator::learn(const Step& step, double seconds) {
  if (mode_ == Speculation::kOff) return;
  lookups_ = mode_ == Speculation::kAlways
                 ? kMostSavedLookups
                 : std::min(lookups_ + kHostShare * seconds / kLookupSeconds, kMostSavedLookups);
  StepSize size{.rows = static_cast<double>(step.row_count()),
                .outputs = static_cast<double>(step.output_rows.size())};
  for (const int position : step.positions) size.attended += position + 1;

  double sequences = 0;
  double tokens = 0;
  for (const LogitsRequest& wanted : step.logits_requests) {
    Sequence& sequence = *wanted.sequence;
    if (!sequence.group->generation()) continue;
    size.read += own_positions(sequence, wanted.position);
    ++sequences;
    tokens += static_cast<double>(sequence.inputs.size()) - (wanted.position + 1);
    observe(sequence);
  }
  // Forced drafts follow no clock, so that a test repeats from its seed.
  if (mode_ != Speculation::kAlways) cost_.learn(size, seconds);
  if (sequences > 0) pace_ += (std::max(1.0, tokens / sequences) - pace_) / 10;
}

// Shows the drafter what it has not yet seen of the sequence, as far as the lookups last.
void Speculator::observe(Sequence& sequence) {
  SequenceGroup& group = *sequence.group;
  const std::span<const int> prompt = group.input().prompt;
  for (; group.prompt_shown < std::ssize(prompt) && lookups_ > 0; --lookups_)
    drafter_.observe_given(group.prompt_hash, prompt.first(++group.prompt_shown));

  for (int& at = sequence.shown; at < sequence.drawn() && lookups_ > 0; ++at, --lookups_) {
    const auto before = std::span(sequence.inputs).first(prompt.size() + at);
    const bool hit =
        drafter_.observe(draft_context(sequence, before, sequence.hit_rate), sequence.output.tokens[at],
                         std::exp(sequence.output.sampling_logprobs[at]));
    sequence.hit_rate = Drafter::next_hit_rate(sequence.hit_rate, hit);
  }
}

}  // namespace coppice
