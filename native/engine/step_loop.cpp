#include "engine/step_loop.h"

#include <algorithm>
#include <chrono>
#include <climits>
#include <string>
#include <type_traits>
#include <utility>

#include "model/kv_range.h"

namespace coppice {
namespace {

// A step has room for a token of each sequence, and as many again for prompts.
SchedulerLimits fill_in_limits(SchedulerLimits given, const DeviceLimits& device) {
  const int sequences = given.running_sequences > 0 ? given.running_sequences : device.sequences;
  return {given.step_rows > 0 ? given.step_rows : std::max(device.step_rows, 2 * sequences), sequences};
}

}  // namespace

StepLoop::StepLoop(std::unique_ptr<Backend> backend, const ModelSpec& spec, const WeightSources& sources,
                   EngineOptions options)
    : backend_(std::move(backend)),
      spec_(spec),
      block_bytes_(backend_->kv_block_bytes(spec.kv_shape())),
      weights_(std::make_shared<Weights>(load_weights(*backend_, spec, sources))),
      limits_(fill_in_limits(options.limits, backend_->limits())),
      decoder_(*backend_, spec, limits_.step_rows),
      cache_blocks_(count_blocks(options.cache_bytes)),
      max_length_(std::min(spec.context_length, cache_blocks_ * kBlockTokens)),
      scheduler_(cache_blocks_, max_length_, limits_),
      cache_(backend_->allocate(block_bytes_ * cache_blocks_)),
      outputs_(*backend_, spec.vocab_size, std::move(options.texts)),
      speculator_(options.speculation,
                  static_cast<double>(block_bytes_) / kBlockTokens / static_cast<double>(weights_->bytes)) {}

int StepLoop::count_blocks(std::optional<size_t> cache_bytes) const {
  // A GPU takes its cache at once, so a tiny model gets no more than four times what can be running.
  const size_t sequences = std::max(limits_.running_sequences, backend_->limits().sequences);
  const size_t ample = 4 * sequences * ceil_div(spec_.context_length, kBlockTokens) * block_bytes_;
  const size_t bytes = cache_bytes.value_or(std::clamp(backend_->available_bytes() / 2, block_bytes_, ample));
  if (bytes < block_bytes_) {
    throw Error("INVALID_ARGUMENT", "cacheBytes: expected at least " + std::to_string(block_bytes_) +
                                        ", which holds 16 tokens of this model, got " +
                                        std::to_string(bytes));
  }
  return static_cast<int>(std::min<size_t>(bytes / block_bytes_, INT_MAX / kBlockTokens));
}

void StepLoop::check(const SequenceGroup::Work& work) const {
  const auto require = [](bool holds, const char* message) {
    if (!holds) throw Error("INVALID_ARGUMENT", message);
  };
  const auto in_vocabulary = [&](int token) { return token >= 0 && token < spec_.vocab_size; };
  const auto require_top_count = [&](int count) {
    require(count >= 0 && count <= spec_.vocab_size, "topLogprobs: expected 0 to the size of the vocabulary");
  };
  const std::vector<int>& prompt = SequenceGroup::input(work).prompt;
  require(std::holds_alternative<ClassifyRequest>(work) == weights_->is_classifier,
          "the model has the wrong kind of head");
  require(!prompt.empty(), "prompt: expected at least one token, got none");
  require(std::ranges::all_of(prompt, in_vocabulary), "prompt: a token is outside the vocabulary");

  if (const auto* score = std::get_if<ScoreRequest>(&work)) {
    require_top_count(score->top_logprobs);
    size_t longest = 0;
    for (const std::vector<int>& tokens : score->completions) {
      require(std::ranges::all_of(tokens, in_vocabulary), "completions: a token is outside the vocabulary");
      longest = std::max(longest, tokens.size());
    }
    check_length(prompt.size() + longest, "prompt and completion have ");
    return;
  }
  if (const auto* generate = std::get_if<GenerateRequest>(&work)) {
    require_top_count(generate->top_logprobs);
    require(generate->samples >= 1, "n: expected at least 1");
    require(std::ranges::all_of(generate->stop_tokens, in_vocabulary) &&
                std::ranges::all_of(generate->edits.logit_bias, in_vocabulary, &TokenBias::token),
            "stopTokens or logitBias: a token is outside the vocabulary");
    require(std::ranges::count(generate->stop_strings, "") == 0, "stop: expected text that is not empty");
    require(generate->stop_strings.empty() || outputs_.has_texts(), "stop: the model has no tokenizer");
  }
  check_length(prompt.size(), "the prompt has ");
}

void StepLoop::check_length(size_t length, const char* subject) const {
  if (std::cmp_less_equal(length, max_length_)) return;
  const std::string limit =
      std::cmp_less_equal(length, spec_.context_length)
          ? "context length that the cache holds (" + std::to_string(max_length_) + "); raise `cacheBytes`"
          : "model's context length (" + std::to_string(spec_.context_length) + ")";
  throw Error("CONTEXT_LENGTH", subject + std::to_string(length) + " tokens, more than the " + limit);
}

void StepLoop::submit(RequestId id, Request request) {
  const auto add = [&]<class Kind>(Kind& each) {
    if constexpr (std::is_base_of_v<ModelInput, Kind>) {
      add_work(id, std::move(each));
    } else if constexpr (std::is_same_v<Kind, ClearCacheRequest>) {
      scheduler_.evict_idle();
      speculator_.forget_texts();
      events_.push_back({id, Done{}});
    } else {
      queue_.add_control({id, std::move(each)});
    }
  };
  std::visit(add, request);
  drain_queue();
}

void StepLoop::add_work(RequestId id, SequenceGroup::Work work) {
  try {
    check(work);
    auto group = std::make_unique<SequenceGroup>(id, std::move(work), max_length_);
    if (group->unfinished == 0) {
      finish(*group);
    } else {
      queue_.add_work(std::move(group));
    }
  } catch (const std::exception&) {
    events_.push_back({id, current_error()});
  }
}

// Carries out the controls whose turn has come, and starts the work that was held behind them.
void StepLoop::drain_queue() {
  while (Control* control = queue_.next_control()) {
    if (!try_apply(*control)) return;
    events_.push_back({control->id, Done{}});
    queue_.finish_control();
  }
  start_held_work();
}

// False if it has to wait for further steps.
bool StepLoop::try_apply(Control& control) {
  if (const StepRequest* request = queue_.next_steps()) {
    start_held_work();
    return request->steps <= 0 || started_.empty();
  }
  if (control.in_flight() == InFlight::kWait && !started_.empty()) return false;
  if (control.in_flight() == InFlight::kAbort) {
    for (auto& [id, group] : started_) group->cancel();
    cancelled_some_ = true;
    retire();
  }
  if (auto* update = std::get_if<UpdateRequest>(&control.request)) {
    weights_ = std::move(update->weights);
    version_ = update->version;
    scheduler_.drop_cache();
    for (auto& [id, group] : started_) group->restart_scores();
  }
  return true;
}

void StepLoop::start_held_work() {
  while (auto group = queue_.take_work()) {
    scheduler_.add(*group);
    const RequestId id = group->id;
    started_[id] = std::move(group);
  }
}

void StepLoop::abort(RequestId id) {
  if (const auto found = started_.find(id); found != started_.end()) {
    found->second->cancel();
    cancelled_some_ = true;
  } else if (const auto held = queue_.withdraw_work(id)) {
    held->cancel();
    finish(*held);
  } else if (queue_.withdraw_control(id)) {
    events_.push_back({id, Error("ABORTED", "it was aborted before it took effect")});
    drain_queue();
  }
}

void StepLoop::step() {
  try {
    if (cancelled_some_) {
      retire();  // Without a forward pass, so that whoever cancelled hears back at once.
    } else if (!scheduler_.idle() && queue_.allows_steps()) {
      run_step();
      if (StepRequest* request = queue_.next_steps()) --request->steps;
      retire();
    }
  } catch (...) {
    // The tree lists tokens whose KV was never written, so nothing in it can be trusted.
    scheduler_.reset();
    for (const auto& [id, group] : started_) events_.push_back({id, current_error()});
    started_.clear();
  }
  drain_queue();
}

void StepLoop::run_step() {
  const Step& step = scheduler_.schedule();
  if (step.row_count() == 0) throw Error("INTERNAL", "the scheduler could not advance any sequence");
  // Whoever counts steps needs their reach not to depend on timings.
  if (!queue_.next_steps() || speculator_.mode() == Speculation::kAlways)
    speculator_.add_drafts(scheduler_, step);
  const auto began = std::chrono::steady_clock::now();
  decoder_.forward(*weights_, step.input(), {cache_.get(), spec_.kv_shape()});
  const int outputs = static_cast<int>(step.output_rows.size());
  for (int first = 0; first < outputs;) {
    const int count = ceil_div(outputs - first, ceil_div(outputs - first, decoder_.max_logit_rows()));
    if (!outputs_.process(step, first, decoder_.logits(*weights_, first, count), version_))
      cancelled_some_ = true;
    first += count;
  }
  speculator_.learn(step, std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
  ++steps_;
  for (const LogitsRequest& request : step.logits_requests) {
    SequenceGroup& group = *request.sequence->group;
    if (std::exchange(group.reported_step, steps_) != steps_) report_progress(group);
  }
}

void StepLoop::retire() {
  retired_.clear();
  scheduler_.retire(std::exchange(cancelled_some_, false), retired_);
  for (const Sequence* sequence : retired_) {
    SequenceGroup& group = *sequence->group;
    if (--group.unfinished > 0) continue;
    finish(group);
    started_.erase(started_.find(group.id));
  }
}

void StepLoop::report_progress(SequenceGroup& group) {
  if (!group.generation() || !group.generation()->reports_progress || group.error) return;
  Progress progress = group.take_progress();
  if (!progress.added.items.empty()) events_.push_back({group.id, std::move(progress)});
}

void StepLoop::finish(SequenceGroup& group) {
  report_progress(group);
  if (group.error) group.error = with_kv_range_hint(*group.error, spec_.numerics.kv_dtype);
  events_.push_back(group.take_result());
}

std::vector<Event> StepLoop::take_events() { return std::exchange(events_, {}); }

EngineStats StepLoop::stats() const {
  const BlockPool& pool = scheduler_.pool();
  return {
      .counts = scheduler_.counts(),
      .generated_tokens = outputs_.generated_tokens(),
      .steps = steps_,
      .running_sequences = scheduler_.running(),
      .waiting_sequences = scheduler_.waiting() + queue_.held_sequences(),
      .limits = limits_,
      .weight_bytes = weights_->bytes,
      .block_bytes = block_bytes_,
      .total_blocks = pool.capacity(),
      .held_blocks = pool.held(),
      .idle_blocks = pool.idle(),
      .free_blocks = pool.free(),
  };
}

}  // namespace coppice
