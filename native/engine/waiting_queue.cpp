#include "engine/waiting_queue.h"

#include <algorithm>
#include <functional>

namespace coppice {
namespace {

constexpr int kBurstSteps = 16;  // requests that arrive within so many steps are one burst
constexpr int kRankSteps = 16;

// A group may come as one request for each sample.
bool are_siblings(const SequenceGroup& a, const SequenceGroup& b) {
  return a.generation() && b.generation() && a.prompt_hash == b.prompt_hash;
}

void insert_by_seniority(std::deque<Sequence*>& queue, Sequence* sequence) {
  queue.insert(std::ranges::upper_bound(queue, sequence->seniority, {}, &Sequence::seniority), sequence);
}

}  // namespace

WaitingQueue::WaitingQueue(LengthForecast& lengths, int max_running)
    : lengths_(lengths), max_overtakes_(size_t{4} * max_running) {}

// False if none is left.
bool WaitingQueue::Entry::skip_finished() {
  while (next < group->sequences.size() && !group->sequences[next].is_running()) ++next;
  return next < group->sequences.size();
}

void WaitingQueue::count(const Sequence& sequence, int sign) {
  size_ += sign;
  most_tokens_ += int64_t{sign} * sequence.most_to_draw();
}

void WaitingQueue::add(SequenceGroup& group, int64_t step) {
  if (bursts_.empty() || step - bursts_.back().first_step > kBurstSteps ||
      bursts_.back().sequences >= max_overtakes_) {
    bursts_.push_back({{}, step});
  }
  Burst& burst = bursts_.back();
  if (burst.entries.empty() || !are_siblings(*burst.entries.back().group, group))
    burst.prompt_tokens += std::ssize(group.input().prompt);
  burst.entries.emplace_back(Entry{&group}).skip_finished();
  burst.sequences += group.unfinished;
  burst.ranked_step = -1;
  for (const Sequence& sequence : group.sequences) {
    if (sequence.is_running()) count(sequence, 1);
  }
}

void WaitingQueue::add_holder(Sequence& sequence) {
  insert_by_seniority(holders_, &sequence);
  count(sequence, 1);
}

void WaitingQueue::demote_last_holder() {
  insert_by_seniority(demoted_, holders_.back());
  holders_.pop_back();
}

Sequence& WaitingQueue::front(int64_t step, int64_t probe_tokens) {
  if (bursts_.empty()) ahead_of_bursts_ = 0;
  if (demoted_.empty()) ahead_of_demoted_ = 0;
  if (ahead_of_bursts_ < max_overtakes_ && !(holders_.empty() && demoted_.empty())) {
    source_ = holders_.empty() || ahead_of_demoted_ >= max_overtakes_ ? Source::kDemoted : Source::kHolders;
    return *(source_ == Source::kHolders ? holders_ : demoted_).front();
  }
  source_ = Source::kBurst;
  entry_ = choose_entry(bursts_.front(), step, probe_tokens);
  const Entry& entry = bursts_.front().entries[entry_];
  return entry.group->sequences[entry.next];
}

// A group's samples start one after another, since they share the work on their prompt.
size_t WaitingQueue::choose_entry(Burst& burst, int64_t step, int64_t probe_tokens) {
  std::deque<Entry>& entries = burst.entries;
  is_probe_ = false;
  if (entries.front().is_starting || entries.size() == 1) return 0;
  if (burst.ranked_step < 0 || step - burst.ranked_step >= kRankSteps) {
    for (Entry& entry : entries) entry.length = lengths_.expected(*entry.group);
    std::ranges::stable_sort(entries, std::greater(), &Entry::length);
    burst.ranked_step = step;
    burst.probed = 0;
  }
  for (; burst.prompt_tokens <= probe_tokens && burst.probed < entries.size(); ++burst.probed) {
    is_probe_ = lengths_.is_worth_probing(*entries[burst.probed].group);
    if (is_probe_) return burst.probed;
  }
  return 0;
}

void WaitingQueue::pop() {
  if (source_ != Source::kBurst) {
    std::deque<Sequence*>& queue = source_ == Source::kHolders ? holders_ : demoted_;
    count(*queue.front(), -1);
    queue.pop_front();
    ++ahead_of_bursts_;
    ahead_of_demoted_ = source_ == Source::kHolders ? ahead_of_demoted_ + 1 : 0;
    return;
  }
  ahead_of_bursts_ = 0;
  Burst& burst = bursts_.front();
  Entry& entry = burst.entries[entry_];
  count(entry.group->sequences[entry.next++], -1);
  entry.is_starting = !is_probe_;
  if (entry.skip_finished()) return;
  const SequenceGroup& group = *entry.group;
  const auto next = burst.entries.erase(burst.entries.begin() + static_cast<ptrdiff_t>(entry_));
  if (!is_probe_ && next != burst.entries.end()) next->is_starting = are_siblings(group, *next->group);
  if (burst.probed > entry_) --burst.probed;
  if (burst.entries.empty()) bursts_.pop_front();
}

// A group is cancelled as a whole.
void WaitingQueue::remove_finished(std::vector<Sequence*>& finished) {
  const auto remove = [&](Sequence* sequence) {
    if (sequence->is_running()) return false;
    count(*sequence, -1);
    finished.push_back(sequence);
    return true;
  };
  std::erase_if(holders_, remove);
  std::erase_if(demoted_, remove);
  for (Burst& burst : bursts_) {
    std::erase_if(burst.entries, [&](const Entry& entry) {
      const auto rest = std::span(entry.group->sequences).subspan(entry.next);
      if (rest.front().is_running()) return false;
      for (Sequence& sequence : rest) {
        if (sequence.output.finish == Finish::kAbort) remove(&sequence);
      }
      return true;
    });
  }
  std::erase_if(bursts_, [](const Burst& burst) { return burst.entries.empty(); });
}

void WaitingQueue::clear() {
  holders_.clear();
  demoted_.clear();
  bursts_.clear();
  size_ = 0;
  most_tokens_ = 0;
}

}  // namespace coppice
