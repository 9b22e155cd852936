#include "engine/step_loop.h"

#include <algorithm>
#include <climits>
#include <string>
#include <utility>

namespace coppice {

StepLoop::StepLoop(std::unique_ptr<Backend> backend, const ModelSpec& spec, const WeightSources& sources,
                   EngineOptions options)
    : backend_(std::move(backend)),
      spec_(spec),
      block_bytes_(spec.kv_layout().block_floats() * sizeof(float)),
      weights_(std::make_shared<Weights>(load_weights(*backend_, spec, sources))),
      decoder_(*backend_, spec, options.limits.step_rows),
      scheduler_(count_blocks(options), options.limits),
      cache_(backend_->allocate(block_bytes_ * scheduler_.pool().capacity())),
      readout_(*backend_, spec.vocab_size, std::move(options.texts)) {}

int StepLoop::count_blocks(const EngineOptions& options) const {
  // A GPU takes its cache at once, so a tiny model gets no more than four times what can be running.
  const size_t ample = size_t{4} * options.limits.running_sequences *
                       ceil_div(spec_.context_length, kBlockTokens) * block_bytes_;
  const size_t bytes =
      options.cache_bytes.value_or(std::clamp(backend_->available_bytes() / 2, block_bytes_, ample));
  if (bytes < block_bytes_) {
    throw Error("INVALID_ARGUMENT", "cacheBytes: expected at least " + std::to_string(block_bytes_) +
                                        ", which holds 16 tokens of this model, got " +
                                        std::to_string(bytes));
  }
  return static_cast<int>(std::min<size_t>(bytes / block_bytes_, INT_MAX / kBlockTokens));
}

int StepLoop::max_length() const {
  return std::min(spec_.context_length, scheduler_.pool().capacity() * kBlockTokens);
}

void StepLoop::check(const Request& request) const {
  const auto require = [](bool holds, const char* message) {
    if (!holds) throw Error("INVALID_ARGUMENT", message);
  };
  const auto in_vocabulary = [&](int token) { return token >= 0 && token < spec_.vocab_size; };
  require((request.kind == Request::Kind::kClassify) == weights_->is_classifier,
          "the model has the wrong kind of head");
  require(!request.prompt.empty(), "prompt: expected at least one token, got none");
  require(std::ranges::all_of(request.prompt, in_vocabulary), "prompt: a token is outside the vocabulary");
  require(std::ranges::all_of(request.stop_tokens, in_vocabulary) &&
              std::ranges::all_of(request.edits.bias, in_vocabulary, &std::pair<int, float>::first),
          "stopTokens or logitBias: a token is outside the vocabulary");
  require(request.stop_strings.empty() || readout_.has_texts(), "stop: the model has no tokenizer");
  require(request.top_logprobs <= spec_.vocab_size, "topLogprobs: more than the vocabulary has");
  size_t length = request.prompt.size();
  for (const Sequence& sequence : request.sequences) {
    require(std::ranges::all_of(sequence.tokens, in_vocabulary),
            "completions: a token is outside the vocabulary");
    length = std::max(length, request.prompt.size() + sequence.tokens.size());
  }
  if (std::cmp_less_equal(length, max_length())) return;
  const bool scoring = request.kind == Request::Kind::kScore;
  const bool cache_is_limit = std::cmp_less_equal(length, spec_.context_length);
  throw Error("CONTEXT_LENGTH",
              std::string(scoring ? "prompt and completion have " : "the prompt has ") +
                  std::to_string(length) + " tokens, more than the " +
                  (cache_is_limit ? "context length that the cache holds (" + std::to_string(max_length()) +
                                        "); raise cacheBytes or --cache-size"
                                  : "model's context length (" + std::to_string(spec_.context_length) + ")"));
}

void StepLoop::submit(std::unique_ptr<Request> request) {
  if (request->is_work()) {
    add_work(std::move(request));
  } else if (request->kind == Request::Kind::kClearCache) {
    scheduler_.evict_idle();
    finished_.push_back(std::move(request));
  } else {
    gate_.add_control(std::move(request));
  }
  open_gate();
}

void StepLoop::add_work(std::unique_ptr<Request> request) {
  try {
    check(*request);
  } catch (const Error& error) {
    request->error = error;
    finished_.push_back(std::move(request));
    return;
  }
  request->max_tokens =
      std::min(request->max_tokens, max_length() - static_cast<int>(request->prompt.size()));
  uint32_t stream = request->first_stream;
  for (Sequence& sequence : request->sequences) {
    sequence.request = request.get();
    sequence.stream = stream++;
    if ((request->kind == Request::Kind::kScore && sequence.tokens.empty()) ||
        (request->kind == Request::Kind::kGenerate && request->max_tokens <= 0)) {
      sequence.finish = Finish::kLength;
    } else {
      ++request->unfinished;
    }
  }
  if (request->unfinished == 0) {
    finished_.push_back(std::move(request));
  } else {
    gate_.add_work(std::move(request));
  }
}

// Carries out the controls whose turn has come, and starts the work that was held behind them.
void StepLoop::open_gate() {
  while (Request* control = gate_.next_control()) {
    if (control->in_flight == InFlight::kAbort) {
      for (auto& [id, request] : requests_) cancel(*request);
      cancelled_some_ = true;
      retire();
    }
    if (control->in_flight == InFlight::kWait && !requests_.empty()) break;
    if (control->kind == Request::Kind::kUpdate) swap_weights(*control);
    finished_.push_back(gate_.take_control());
  }
  while (auto request = gate_.take_work()) {
    for (Sequence& sequence : request->sequences) {
      if (sequence.finish == Finish::kRunning) scheduler_.add(&sequence);
    }
    const uint64_t id = request->id;
    requests_[id] = std::move(request);
  }
}

void StepLoop::swap_weights(Request& update) {
  weights_ = std::move(update.weights);
  version_ = update.version;
  scheduler_.drop_cache();
  for (auto& [id, request] : requests_) restart_scores(*request);
}

void StepLoop::abort(uint64_t id) {
  if (auto held = gate_.withdraw(id)) {
    if (held->sequences.empty()) held->error = Error("ABORTED", "it was aborted before it took effect");
    cancel(*held);
    finished_.push_back(std::move(held));
    open_gate();
  } else if (const auto found = requests_.find(id); found != requests_.end()) {
    cancel(*found->second);
    cancelled_some_ = true;
  }
}

void StepLoop::step() {
  try {
    if (cancelled_some_) {
      retire();  // Without a forward pass, so that whoever cancelled hears back at once.
    } else if (!scheduler_.idle() && gate_.allows_steps()) {
      run_step();
      retire();
      for (auto& [id, request] : requests_) {
        if (!request->streams) continue;
        if (auto progress = take_progress(*request)) finished_.push_back(std::move(progress));
      }
    }
  } catch (...) {
    // The tree lists tokens whose KV was never written, so nothing in it can be trusted.
    scheduler_.reset();
    for (auto& [id, request] : requests_) {
      request->error = current_error();
      finished_.push_back(std::move(request));
    }
    requests_.clear();
  }
  open_gate();
}

void StepLoop::run_step() {
  const Step& step = scheduler_.schedule();
  if (step.row_count() == 0) throw Error("INTERNAL", "the scheduler could not advance any sequence");
  decoder_.forward(*weights_, step.input(), static_cast<float*>(cache_.get()));
  const int outputs = static_cast<int>(step.output_rows.size());
  for (int first = 0; first < outputs;) {
    const int count = ceil_div(outputs - first, ceil_div(outputs - first, decoder_.max_logit_rows()));
    if (!readout_.read(step, first, decoder_.logits(*weights_, first, count), version_))
      cancelled_some_ = true;
    first += count;
  }
  ++steps_;
}

void StepLoop::retire() {
  retired_.clear();
  scheduler_.retire(std::exchange(cancelled_some_, false), retired_);
  for (const Sequence* sequence : retired_) {
    Request& request = *sequence->request;
    if (--request.unfinished == 0) finished_.push_back(std::move(requests_.extract(request.id).mapped()));
  }
}

std::vector<std::unique_ptr<Request>> StepLoop::take_finished() { return std::exchange(finished_, {}); }

EngineStats StepLoop::stats() const {
  const BlockPool& pool = scheduler_.pool();
  return {
      .counts = scheduler_.counts(),
      .generated_tokens = readout_.generated_tokens(),
      .steps = steps_,
      .running_sequences = scheduler_.running(),
      .waiting_sequences = scheduler_.waiting() + gate_.held_sequences(),
      .weight_bytes = weights_->bytes,
      .block_bytes = block_bytes_,
      .total_blocks = pool.capacity(),
      .held_blocks = pool.held(),
      .idle_blocks = pool.idle(),
      .free_blocks = pool.free(),
  };
}

}  // namespace coppice
