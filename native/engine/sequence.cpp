#include "engine/sequence.h"

#include <algorithm>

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
  for (const std::string& stop : sequence.request->stop_strings) {
    if (text.find(stop) != std::string::npos) return true;
    longest = std::max(longest, stop.size());
  }
  if (text.size() > longest) text.erase(0, text.size() - longest);
  return false;
}

}  // namespace

void start(Sequence& sequence) {
  const Request& request = *sequence.request;
  sequence.inputs = request.prompt;
  sequence.next_output = static_cast<int>(request.prompt.size()) - 1;
  if (request.kind == Request::Kind::kScore) {
    sequence.inputs.insert(sequence.inputs.end(), sequence.tokens.begin(), sequence.tokens.end() - 1);
    sequence.logprobs.resize(sequence.tokens.size());
    sequence.entropy.resize(sequence.tokens.size());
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

void append_sampled(Sequence& sequence, const TokenResult& result, const TokenTexts& texts) {
  const Request& request = *sequence.request;
  sequence.tokens.push_back(result.token);
  sequence.logprobs.push_back(result.logprob);
  sequence.sampling_logprobs.push_back(result.sampling_logprob);
  sequence.entropy.push_back(result.entropy);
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

void record_scored(Sequence& sequence, int position, const TokenResult& result) {
  const size_t index = position + 1 - sequence.request->prompt.size();
  sequence.logprobs[index] = result.logprob;
  sequence.entropy[index] = result.entropy;
  if (index + 1 == sequence.tokens.size()) sequence.finish = Finish::kLength;
}

void cancel(Request& request) {
  for (Sequence& sequence : request.sequences) {
    if (sequence.finish == Finish::kRunning) sequence.finish = Finish::kAbort;
  }
}

}  // namespace coppice
