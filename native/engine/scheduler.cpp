#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "core/inline.h"

namespace coppice {
namespace {

KvSlot slot_of(const Path& path, int position) {
  return {path.blocks[position / kBlockTokens], position % kBlockTokens};
}

int key_of(KvSlot slot) { return slot.block * kBlockTokens + slot.offset; }

}  // namespace

Scheduler::Scheduler(int capacity_blocks, int max_length, SchedulerLimits limits)
    : limits_(limits),
      tree_(capacity_blocks),
      admission_(tree_.pool(), max_length),
      waiting_(admission_.lengths(), limits.running_sequences) {}

// A later turn takes hold of its prefix at once, lest it be evicted while the turn waits.
void Scheduler::add(SequenceGroup& group) {
  if (!admission_.arrive(group, running_.size(), waiting_.size())) return waiting_.add(group, steps_);
  Sequence& first = group.sequences.front();
  start(first);
  tree_.follow(first.path, first.inputs);
  for (Sequence& sequence : group.sequences) waiting_.add_holder(sequence);
}

const Step& Scheduler::schedule() {
  ++steps_;
  step_.clear();
  key_of_row_.clear();
  output_of_row_.clear();
  const int64_t preemptions = counts_.preemptions;
  for (const size_t kept = admission_.begin_step(running_); running_.size() > kept;) preempt_youngest();
  for (size_t index = 0;; ++index) {
    if (index == running_.size() && (counts_.preemptions > preemptions || !admit())) break;
    if (!advance(index)) break;
  }
  return step_;
}

// Starts the next waiting sequence, if it may.
bool Scheduler::admit() {
  const int places = limits_.running_sequences - static_cast<int>(running_.size());
  if (waiting_.size() == 0 || rows_left() == 0 || places == 0 || !admission_.is_open(running_)) return false;
  // A probe pays only if others have to wait for a place, and its prompt stays in the cache meanwhile.
  const bool probes = std::cmp_greater(waiting_.size(), places) && !admission_.is_tight();
  Sequence& sequence = waiting_.front(steps_, probes ? int64_t{pool().available()} * kBlockTokens / 4 : 0);
  if (sequence.inputs.empty()) start(sequence);
  tree_.follow(sequence.path, sequence.inputs);
  const int blocks = tree_.blocks_to_grow(sequence.path, static_cast<int>(sequence.inputs.size()));
  const Backlog behind{static_cast<int>(std::min<size_t>(places, waiting_.size())) - 1,
                       waiting_.most_tokens() - sequence.most_to_draw()};
  if (!admission_.admit(sequence, blocks, running_, behind)) {
    if (!waiting_.is_front_a_holder()) tree_.release(sequence.path);
    return false;
  }
  waiting_.pop();
  running_.push_back(&sequence);
  return true;
}

// False if the cache has no room for the sequence even without the younger ones.
bool Scheduler::advance(size_t index) {
  Sequence& sequence = *running_[index];
  Path& path = sequence.path;
  tree_.follow(path, sequence.inputs);

  // The cache holds no logits. Take them from an older sequence's rows if it has these very positions.
  while (sequence.next_output < path.length) {
    const int shared = find_row(slot_of(path, sequence.next_output));
    if (shared < 0) break;
    request_logits(sequence, shared);
  }
  const int cached = path.length;
  const int first = std::min(cached, sequence.next_output);
  const int end = std::min(static_cast<int>(sequence.inputs.size()), first + rows_left());

  if (!make_room(index, end)) return false;
  if (end > cached) {
    if (const auto copy = tree_.grow(path, std::span(sequence.inputs).first(end)))
      step_.copies.push_back(*copy);
  }
  if (end > first) add_rows(sequence, first, end, cached);
  count(sequence, first, end);
  return true;
}

bool Scheduler::make_room(size_t index, int length) {
  while (tree_.blocks_to_grow(running_[index]->path, length) > pool().available()) {
    if (take_from_waiting()) continue;
    if (running_.size() == index + 1) return false;
    preempt_youngest();
  }
  return true;
}

// Releases one block, the last of the sequence that will start last. False if none that waits has any.
bool Scheduler::take_from_waiting() {
  Sequence* holder = waiting_.last_holder();
  if (!holder) return false;
  const int available = pool().available();
  if (!holder->path.blocks.empty()) tree_.release_last_block(holder->path);
  if (pool().available() > available) admission_.lose_block();
  if (holder->path.blocks.empty()) waiting_.demote_last_holder();
  return true;
}

// It keeps its blocks, so they outlast all idle ones.
void Scheduler::preempt_youngest() {
  waiting_.add_holder(*running_.back());
  running_.pop_back();
  ++counts_.preemptions;
}

// The row of this step that computes the slot, or -1.
int Scheduler::find_row(KvSlot slot) const {
  const int key = key_of(slot);
  if (key >= std::ssize(row_at_slot_)) return -1;
  const int row = row_at_slot_[key];
  return row < step_.row_count() && key_of_row_[row] == key ? row : -1;
}

// For the rows that are added next.
void Scheduler::add_span(const Sequence& sequence, int first, int end, std::span<const int> blocks) {
  step_.spans.push_back({step_.row_count(), end - first, first, blocks});
  if (const Adapter* adapter = sequence.group->input().adapter.get()) {
    auto& runs = step_.adapter_runs;
    const bool continues = !runs.empty() && runs.back().adapter == adapter &&
                           runs.back().first + runs.back().count == step_.row_count();
    if (!continues) runs.push_back({adapter, step_.row_count(), 0});
    runs.back().count += end - first;
  }
}

void Scheduler::add_rows(Sequence& sequence, int first, int end, int first_uncached) {
  add_span(sequence, first, end, sequence.path.blocks);
  for (int position = first; position < end; ++position) {
    const int row = step_.row_count();
    const KvSlot slot = slot_of(sequence.path, position);
    step_.tokens.push_back(sequence.inputs[position]);
    step_.positions.push_back(position);
    step_.slots.push_back(position < first_uncached ? KvSlot{-1, 0} : slot);
    const int key = key_of(slot);
    if (key >= std::ssize(row_at_slot_)) row_at_slot_.resize(round_up(key + 1, kBlockTokens));
    row_at_slot_[key] = row;
    key_of_row_.push_back(key);
    output_of_row_.push_back(-1);
    if (position == sequence.next_output) request_logits(sequence, row);
  }
}

void Scheduler::request_logits(Sequence& sequence, int row) {
  if (output_of_row_[row] < 0) {
    output_of_row_[row] = static_cast<int>(step_.output_rows.size());
    step_.output_rows.push_back(row);
  }
  step_.logits_requests.push_back({&sequence, sequence.next_output++, output_of_row_[row]});
}

// The sequence computes [first, end) in this step, and got what lies before that for free.
void Scheduler::count(Sequence& sequence, int first, int end) {
  const int given = given_inputs(sequence);
  const int reached = sequence.reached;
  counts_.cached_tokens += std::max(0, std::min(first, given) - reached);
  counts_.prefilled_tokens += std::max(0, std::min(end, given) - std::max(first, reached));
  counts_.recomputed_tokens += std::max(0, std::min(end, reached) - first);
  sequence.reached = std::max(reached, end);
}

// A row that writes its KV is new to the tree, so nothing follows it there unless somebody holds its block.
int Scheduler::draft_room(const LogitsRequest& wanted) const {
  const Sequence& sequence = *wanted.sequence;
  const bool is_new = step_.slots[step_.output_rows[wanted.output]].block >= 0;
  if (!sequence.group->generation() || !is_new || !tree_.is_private(sequence.path)) return 0;
  return sequence.most_to_draw() - 1;
}

void Scheduler::add_draft(Sequence& sequence, std::span<const int> tokens) {
  const int first = sequence.path.length;
  const int room = (static_cast<int>(sequence.path.blocks.size()) + pool().available()) * kBlockTokens;
  const int end = std::min(first + static_cast<int>(tokens.size()), room);
  if (end == first) return;
  std::vector<int>& blocks = drafts_.emplace_back(Draft{&sequence, sequence.path.blocks}).blocks;
  while (std::ssize(blocks) * kBlockTokens < end) blocks.push_back(tree_.borrow_block());

  add_span(sequence, first, end, blocks);
  for (int position = first; position < end; ++position) {
    step_.draft_requests.push_back({&sequence, position, static_cast<int>(step_.output_rows.size())});
    step_.output_rows.push_back(step_.row_count());
    step_.tokens.push_back(tokens[position - first]);
    step_.positions.push_back(position);
    step_.slots.push_back({blocks[position / kBlockTokens], position % kBlockTokens});
  }
  counts_.drafted_tokens += end - first;
}

// Each token that a sequence has drawn, but the last, was one of its draft.
void Scheduler::settle_drafts() {
  for (const auto& [sequence, blocks] : drafts_) {
    Path& path = sequence->path;
    const int length = std::max(path.length, static_cast<int>(sequence->inputs.size()) - 1);
    counts_.accepted_tokens += length - path.length;
    tree_.keep_draft(path, std::span(sequence->inputs).first(length),
                     std::span(blocks).subspan(path.blocks.size()));
    sequence->next_output = length;
    sequence->reached = std::max(sequence->reached, length);
  }
  drafts_.clear();
}

void Scheduler::retire(bool waiting_too, std::vector<Sequence*>& retired) {
  settle_drafts();
  tree_.end_step();
  const size_t earlier = retired.size();
  std::erase_if(running_, [&](Sequence* sequence) {
    if (!sequence->is_running()) retired.push_back(sequence);
    return !sequence->is_running();
  });
  if (waiting_too) waiting_.remove_finished(retired);
  for (Sequence* sequence : std::span(retired).subspan(earlier)) {
    admission_.leave(*sequence);
    tree_.release(sequence->path);
    sequence->inputs = std::vector<int>();
  }
}

void Scheduler::drop_cache() {
  for (Sequence* sequence : running_) tree_.release(sequence->path);
  evict_idle();
}

void Scheduler::evict_idle() {
  for (Sequence* sequence : waiting_.holders()) tree_.release(sequence->path);
  tree_.evict_idle();
}

void Scheduler::reset() {
  drafts_.clear();
  running_.clear();
  waiting_.clear();
  tree_ = PrefixTree(pool().capacity());
  admission_.lengths().forget_prompts();
}

void Scheduler::verify() const {
  std::vector<const Path*> paths;
  paths.reserve(running_.size() + waiting_.holders().size());
  for (const Sequence* sequence : waiting_.holders()) paths.push_back(&sequence->path);
  for (const Sequence* sequence : running_) paths.push_back(&sequence->path);
  tree_.verify(paths);
}

}  // namespace coppice
