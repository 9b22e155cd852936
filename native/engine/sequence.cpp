#include "engine/sequence.h"

#include <algorithm>
#include <utility>

namespace coppice {
namespace {

// The SplitMix64 finaliser, chained. Changing it changes every seeded sample.
uint64_t extend_hash(uint64_t hash, int token) {
  hash += 0x9E3779B97F4A7C15 * (static_cast<uint64_t>(token) + 1);
  hash = (hash ^ (hash >> 30)) * 0xBF58476D1CE4E5B9;
  hash = (hash ^ (hash >> 27)) * 0x94D049BB133111EB;
  return hash ^ (hash >> 31);
}

// Matches bytes, so a stop may start or end inside a token, or inside a character that spans tokens.
bool completes_stop_string(Sequence& sequence, std::string_view added) {
  std::string& text = sequence.recent_text;
  text += added;
  size_t longest = 0;
  const bool counts = std::ssize(sequence.tokens) > sequence.request->edits.min_tokens;
  const size_t earlier = text.size() - added.size();
  for (const std::string& stop : sequence.request->stop_strings) {
    const size_t from = earlier - std::min(earlier, stop.size() - 1);
    if (counts && text.find(stop, from) != std::string::npos) return true;
    longest = std::max(longest, stop.size());
  }
  if (text.size() > longest) text.erase(0, text.size() - longest);
  return false;
}

}  // namespace

void start(Sequence& sequence) {
  const Request& request = *sequence.request;
  sequence.inputs = request.prompt;
  if (request.adapter) sequence.path.root = -1 - request.version;
  sequence.next_output = static_cast<int>(request.prompt.size()) - 1;
  if (request.kind == Request::Kind::kScore) {
    sequence.inputs.insert(sequence.inputs.end(), sequence.tokens.begin(), sequence.tokens.end() - 1);
    sequence.logprobs.resize(sequence.tokens.size());
    sequence.entropy.resize(sequence.tokens.size());
    sequence.versions.resize(sequence.tokens.size());
    sequence.top_logprobs.resize(sequence.tokens.size() * request.top_logprobs);
  } else {
    for (const int token : request.prompt) sequence.inputs_hash = extend_hash(sequence.inputs_hash, token);
  }
}

int given_inputs(const Sequence& sequence) {
  const Request& request = *sequence.request;
  return static_cast<int>(request.kind == Request::Kind::kScore ? sequence.inputs.size()
                                                                : request.prompt.size());
}

RandomKey random_key(const Sequence& sequence) {
  return {sequence.request->seed, sequence.inputs_hash, sequence.stream};
}

bool needs_edits(const Sequence& sequence) {
  const LogitEdits& edits = sequence.request->edits;
  return edits.repetition_penalty != 1 || edits.presence_penalty != 0 || edits.frequency_penalty != 0 ||
         !edits.bias.empty() || std::ssize(sequence.tokens) < edits.min_tokens;
}

void append_sampled(Sequence& sequence, const TokenResult& result, int version, const TokenTexts& texts) {
  const Request& request = *sequence.request;
  sequence.tokens.push_back(result.token);
  sequence.logprobs.push_back(result.logprob);
  sequence.sampling_logprobs.push_back(result.sampling_logprob);
  sequence.entropy.push_back(result.entropy);
  sequence.versions.push_back(std::max(version, request.version));
  sequence.inputs.push_back(result.token);
  sequence.inputs_hash = extend_hash(sequence.inputs_hash, result.token);

  if (std::ranges::find(request.stop_tokens, result.token) != request.stop_tokens.end()) {
    sequence.finish = Finish::kStopToken;
  } else if (!request.stop_strings.empty() && completes_stop_string(sequence, texts[result.token])) {
    sequence.finish = Finish::kStopString;
  } else if (std::ssize(sequence.tokens) >= request.max_tokens) {
    sequence.finish = Finish::kLength;
  }
}

void record_scored(Sequence& sequence, int position, const TokenResult& result, int version) {
  const size_t index = position + 1 - sequence.request->prompt.size();
  sequence.logprobs[index] = result.logprob;
  sequence.entropy[index] = result.entropy;
  sequence.versions[index] = std::max(version, sequence.request->version);
  if (index + 1 == sequence.tokens.size()) sequence.finish = Finish::kLength;
}

void restart_scores(Request& request) {
  if (request.kind != Request::Kind::kScore) return;
  for (Sequence& sequence : request.sequences)
    sequence.next_output = static_cast<int>(request.prompt.size()) - 1;
}

std::unique_ptr<Request> take_progress(Request& request) {
  std::vector<Sequence> news;
  for (Sequence& sequence : request.sequences) {
    const size_t reached = sequence.tokens.size() + (sequence.finish == Finish::kRunning ? 0 : 1);
    if (reached == sequence.reported) continue;
    const size_t first = std::exchange(sequence.reported, reached);
    const auto copy_new = [first](const auto& all, auto& added, size_t width = 1) {
      if (!all.empty()) added.assign(all.data() + first * width, all.data() + all.size());
    };
    Sequence& added = news.emplace_back();
    copy_new(sequence.tokens, added.tokens);
    copy_new(sequence.logprobs, added.logprobs);
    copy_new(sequence.sampling_logprobs, added.sampling_logprobs);
    copy_new(sequence.entropy, added.entropy);
    copy_new(sequence.versions, added.versions);
    copy_new(sequence.raw_logprobs, added.raw_logprobs);
    copy_new(sequence.top_logprobs, added.top_logprobs, request.top_logprobs);
    added.finish = sequence.finish;
    added.stream = sequence.stream - request.first_stream;
  }
  if (news.empty()) return nullptr;
  auto progress = std::make_unique<Request>();
  progress->id = request.id;
  progress->sequences = std::move(news);
  progress->top_logprobs = request.top_logprobs;
  progress->raw_logprobs = request.raw_logprobs;
  progress->is_progress = true;
  return progress;
}

void cancel(Request& request) {
  for (Sequence& sequence : request.sequences) {
    if (sequence.finish == Finish::kRunning) sequence.finish = Finish::kAbort;
  }
}

}  // namespace coppice
