#include "engine/sequence.h"

#include <algorithm>
#include <utility>

namespace coppice {
namespace {

// Matches bytes, so a stop may start or end inside a token, or inside a character that spans tokens.
bool completes_stop_string(Sequence& sequence, std::string_view added) {
  std::string& text = sequence.recent_text;
  text += added;
  const GenerateRequest& request = *sequence.group->generation();
  size_t longest = 0;
  const bool counts = std::ssize(sequence.output.tokens) > request.edits.min_tokens;
  const size_t earlier = text.size() - added.size();
  for (const std::string& stop : request.stop_strings) {
    const size_t from = earlier - std::min(earlier, stop.size() - 1);
    if (counts && text.find(stop, from) != std::string::npos) return true;
    longest = std::max(longest, stop.size());
  }
  if (text.size() > longest) text.erase(0, text.size() - longest);
  return false;
}

// What `all` holds from token `first` on.
Completion tail_from(const Completion& all, size_t first, int top_count) {
  const auto tail = [first]<class T>(const std::vector<T>& values, size_t width = 1) {
    return values.empty() ? values
                          : std::vector<T>(values.data() + first * width, values.data() + values.size());
  };
  return {all.index,         tail(all.tokens),   tail(all.logprobs),     tail(all.sampling_logprobs),
          tail(all.entropy), tail(all.versions), tail(all.raw_logprobs), tail(all.top_logprobs, top_count),
          all.finish};
}

}  // namespace

SequenceGroup::SequenceGroup(RequestId id, Work work, int max_length) : id(id), request(std::move(work)) {
  if (auto* generate = std::get_if<GenerateRequest>(&request)) {
    generate->max_tokens =
        std::min(generate->max_tokens, max_length - static_cast<int>(input().prompt.size()));
    sequences.resize(generate->samples);
    for (const int token : generate->prompt) prompt_hash = extend_hash(prompt_hash, token);
  } else if (auto* score = std::get_if<ScoreRequest>(&request)) {
    for (std::vector<int>& tokens : score->completions)
      sequences.emplace_back().output.tokens = std::move(tokens);
  } else {
    sequences.resize(1);
  }
  int index = 0;
  for (Sequence& sequence : sequences) {
    sequence.group = this;
    sequence.output.index = index++;
    if ((scoring() && sequence.output.tokens.empty()) || (generation() && generation()->max_tokens <= 0)) {
      sequence.output.finish = Finish::kLength;
    } else {
      ++unfinished;
    }
  }
}

const ModelInput& SequenceGroup::input(const Work& work) {
  return *std::visit([](const ModelInput& each) { return &each; }, work);
}

bool SequenceGroup::has_known_length() const {
  const GenerateRequest* generate = generation();
  return !generate || generate->edits.min_tokens >= generate->max_tokens ||
         (generate->stop_tokens.empty() && generate->stop_strings.empty());
}

void SequenceGroup::cancel() {
  for (Sequence& sequence : sequences) {
    if (sequence.is_running()) sequence.output.finish = Finish::kAbort;
  }
}

void SequenceGroup::restart_scores() {
  if (!scoring()) return;
  for (Sequence& sequence : sequences) sequence.next_output = static_cast<int>(input().prompt.size()) - 1;
}

Progress SequenceGroup::take_progress() {
  Completions added{{}, generation()->top_logprobs, generation()->raw_logprobs};
  for (Sequence& sequence : sequences) {
    const size_t reached = sequence.output.tokens.size() + (sequence.is_running() ? 0 : 1);
    if (reached == sequence.reported) continue;
    added.items.push_back(
        tail_from(sequence.output, std::exchange(sequence.reported, reached), added.top_count));
  }
  return {std::move(added)};
}

Event SequenceGroup::take_result() {
  if (error) return {id, *error};
  const auto is_aborted = [](const Sequence& each) { return each.output.finish == Finish::kAbort; };
  if (!generation() && std::ranges::any_of(sequences, is_aborted)) {
    return {id, Error("ABORTED", scoring() ? "score was aborted" : "the classification was aborted")};
  }
  if (!generation() && !scoring()) return {id, Classification{std::move(label_logits)}};

  Completions result;
  result.top_count = generation() ? generation()->top_logprobs : scoring()->top_logprobs;
  result.has_raw_logprobs = generation() && generation()->raw_logprobs;
  result.items.reserve(sequences.size());
  for (Sequence& sequence : sequences) result.items.push_back(std::move(sequence.output));
  return {id, std::move(result)};
}

void start(Sequence& sequence) {
  const ModelInput& input = sequence.group->input();
  sequence.inputs = input.prompt;
  sequence.inputs_hash = sequence.group->prompt_hash;
  if (input.adapter) sequence.path.root = -1 - input.adapter_version;
  sequence.next_output = static_cast<int>(input.prompt.size()) - 1;
  if (const ScoreRequest* request = sequence.group->scoring()) {
    Completion& output = sequence.output;
    sequence.inputs.insert(sequence.inputs.end(), output.tokens.begin(), output.tokens.end() - 1);
    output.logprobs.resize(output.tokens.size());
    output.entropy.resize(output.tokens.size());
    output.versions.resize(output.tokens.size());
    output.top_logprobs.resize(output.tokens.size() * request->top_logprobs);
  }
}

int given_inputs(const Sequence& sequence) {
  const SequenceGroup& group = *sequence.group;
  return static_cast<int>(group.scoring() ? sequence.inputs.size() : group.input().prompt.size());
}

RandomKey random_key(const Sequence& sequence) {
  const GenerateRequest& request = *sequence.group->generation();
  return {request.seed, sequence.inputs_hash, request.first_stream + sequence.output.index};
}

void append_sampled(Sequence& sequence, const TokenResult& result, int version, const TokenTexts& texts) {
  const GenerateRequest& request = *sequence.group->generation();
  Completion& output = sequence.output;
  output.tokens.push_back(result.token);
  output.logprobs.push_back(result.logprob);
  output.sampling_logprobs.push_back(result.sampling_logprob);
  output.entropy.push_back(result.entropy);
  output.versions.push_back(std::max(version, request.adapter_version));
  sequence.inputs.push_back(result.token);
  sequence.inputs_hash = extend_hash(sequence.inputs_hash, result.token);

  if (std::ranges::find(request.stop_tokens, result.token) != request.stop_tokens.end()) {
    output.finish = Finish::kStopToken;
  } else if (!request.stop_strings.empty() && completes_stop_string(sequence, texts[result.token])) {
    output.finish = Finish::kStopString;
  } else if (std::ssize(output.tokens) >= request.max_tokens) {
    output.finish = Finish::kLength;
  }
}

void record_scored(Sequence& sequence, size_t index, const TokenResult& result, int version) {
  Completion& output = sequence.output;
  output.logprobs[index] = result.logprob;
  output.entropy[index] = result.entropy;
  output.versions[index] = std::max(version, sequence.group->input().adapter_version);
  if (index + 1 == output.tokens.size()) output.finish = Finish::kLength;
}

}  // namespace coppice
