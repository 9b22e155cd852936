#include "engine/scheduler.h"

#include <algorithm>

namespace coppice {
namespace {

KvSlot slot_of(const Path& path, int position) {
  return {path.blocks[position / kBlockTokens], position % kBlockTokens};
}

int64_t key_of(KvSlot slot) { return int64_t{slot.block} * kBlockTokens + slot.offset; }

}  // namespace

const Step& Scheduler::schedule() {
  step_.clear();
  row_at_slot_.clear();
  output_of_row_.clear();
  const int64_t preemptions = counts_.preemptions;
  for (size_t index = 0;; ++index) {
    if (index == running_.size() && (counts_.preemptions > preemptions || !admit())) break;
    if (!advance(index)) break;
  }
  return step_;
}

// Starts the oldest waiting sequence if its inputs fit beside a spare block for each that is running.
bool Scheduler::admit() {
  if (waiting_.empty() || rows_left() == 0 || std::ssize(running_) >= limits_.running_sequences) return false;
  Sequence& sequence = *waiting_.front();
  if (sequence.inputs.empty()) start(sequence);
  tree_.follow(sequence.path, sequence.inputs);
  const int needed = tree_.blocks_to_grow(sequence.path, static_cast<int>(sequence.inputs.size()));
  if (needed + std::ssize(running_) > pool().available()) {
    tree_.release(sequence.path);
    return false;
  }
  running_.push_back(&sequence);
  waiting_.pop_front();
  return true;
}

// False if the cache has no room for the sequence even without the younger ones.
bool Scheduler::advance(size_t index) {
  Sequence& sequence = *running_[index];
  Path& path = sequence.path;
  tree_.follow(path, sequence.inputs);

  // The cache holds no logits. Take them from an older sequence's rows if it has these very positions.
  while (sequence.next_output < path.length) {
    const auto shared = row_at_slot_.find(key_of(slot_of(path, sequence.next_output)));
    if (shared == row_at_slot_.end()) break;
    request_logits(sequence, shared->second);
  }
  const int cached = path.length;
  const int first = std::min(cached, sequence.next_output);
  const int end = std::min(static_cast<int>(sequence.inputs.size()), first + rows_left());

  while (tree_.blocks_to_grow(path, end) > pool().available()) {
    if (running_.size() == index + 1) return false;
    preempt_youngest();
  }
  if (end > cached) {
    if (const auto copy = tree_.grow(path, std::span(sequence.inputs).first(end)))
      step_.copies.push_back(*copy);
  }
  if (end > first) add_rows(sequence, first, end, cached);
  count(sequence, first, end);
  return true;
}

// Its blocks turn idle, and it picks up whichever of them are still there when it runs again.
void Scheduler::preempt_youngest() {
  tree_.release(running_.back()->path);
  waiting_.push_front(running_.back());
  running_.pop_back();
  ++counts_.preemptions;
}

void Scheduler::add_rows(Sequence& sequence, int first, int end, int first_uncached) {
  step_.spans.push_back({step_.row_count(), end - first, first, sequence.path.blocks});
  if (const Adapter* adapter = sequence.group->input().adapter.get()) {
    auto& runs = step_.adapter_runs;
    const bool continues = !runs.empty() && runs.back().adapter == adapter &&
                           runs.back().first + runs.back().count == step_.row_count();
    if (!continues) runs.push_back({adapter, step_.row_count(), 0});
    runs.back().count += end - first;
  }
  for (int position = first; position < end; ++position) {
    const int row = step_.row_count();
    const KvSlot slot = slot_of(sequence.path, position);
    step_.tokens.push_back(sequence.inputs[position]);
    step_.positions.push_back(position);
    step_.slots.push_back(position < first_uncached ? KvSlot{-1, 0} : slot);
    row_at_slot_[key_of(slot)] = row;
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

void Scheduler::retire(bool waiting_too, std::vector<Sequence*>& retired) {
  tree_.end_step();
  const auto retire_if_finished = [&](Sequence* sequence) {
    if (sequence->is_running()) return false;
    tree_.release(sequence->path);
    sequence->inputs = std::vector<int>();
    retired.push_back(sequence);
    return true;
  };
  std::erase_if(running_, retire_if_finished);
  if (waiting_too) std::erase_if(waiting_, retire_if_finished);
}

void Scheduler::drop_cache() {
  for (Sequence* sequence : running_) tree_.release(sequence->path);
  tree_.evict_idle();
}

void Scheduler::reset() {
  running_.clear();
  waiting_.clear();
  tree_ = PrefixTree(pool().capacity());
}

void Scheduler::verify() const {
  std::vector<const Path*> paths;
  paths.reserve(running_.size());
  for (const Sequence* sequence : running_) paths.push_back(&sequence->path);
  tree_.verify(paths);
}

}  // namespace coppice
