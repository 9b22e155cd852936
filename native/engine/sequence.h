// A request that runs the model, and its sequences: what they read, what they draw with, and when they end.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/prefix_tree.h"
#include "engine/request.h"

namespace coppice {

// The bytes that each id adds to the text. Empty without a tokenizer.
struct TokenTexts {
  std::string bytes;
  std::vector<int> offsets;  // [vocabulary + 1]

  std::string_view operator[](int token) const {
    return std::string_view(bytes).substr(offsets[token], offsets[token + 1] - offsets[token]);
  }
};

struct PromptLengths;
struct SequenceGroup;

// One sample, one scored completion, or one classified prompt.
struct Sequence {
  SequenceGroup* group = nullptr;
  Completion output;  // for scoring, `tokens` is given

  std::vector<int> inputs;  // what the model reads; empty until first admitted
  uint64_t inputs_hash = 0;
  Path path;
  int next_output = 0;      // the first position whose logits are still wanted
  int reached = 0;          // the most positions that it ever had in the cache
  std::string recent_text;  // as much as a stop string could span
  size_t reported = 0;      // tokens that have been sent as Progress, and 1 more once its end has been

  // For the forecasts.
  int64_t seniority = 0;  // from 1, in the order in which sequences first ran; a later turn inherits it
  bool has_run = false;
  int observed = 0;          // drawn tokens that they have counted
  int place_in_prompt = -1;  // among PromptLengths::samples

  // For the drafts.
  int shown = 0;          // drawn tokens that the drafter has seen
  float hit_rate = 0.4F;  // of its recent guesses

  bool is_running() const { return output.finish == Finish::kRunning; }
  int drawn() const { return static_cast<int>(output.sampling_logprobs.size()); }
  int most_to_draw() const;  // from now on
  uint64_t forecast_key() const;
};

// The engine's state for one request. Its sequences point back at it, so it does not move.
struct SequenceGroup {
  using Work = std::variant<GenerateRequest, ScoreRequest, ClassifyRequest>;

  // No sample grows beyond `max_length` tokens, the prompt included.
  SequenceGroup(RequestId id, Work work, int max_length);
  SequenceGroup(const SequenceGroup&) = delete;
  SequenceGroup& operator=(const SequenceGroup&) = delete;

  static const ModelInput& input(const Work& work);
  const ModelInput& input() const { return input(request); }
  // Null for a request of another kind.
  const GenerateRequest* generation() const { return std::get_if<GenerateRequest>(&request); }
  const ScoreRequest* scoring() const { return std::get_if<ScoreRequest>(&request); }

  // For each sequence. Work that draws nothing counts as 1, since it ends as soon as its inputs are read.
  int most_to_draw() const { return generation() ? generation()->max_tokens : 1; }
  // Whether nothing but an abort can end a sequence before that.
  bool has_known_length() const;

  // Ends the sequences that are still running. They keep the tokens that they have.
  void cancel();
  // A score has one version throughout, so after an update the unfinished ones begin again.
  void restart_scores();
  // Empty if nothing has changed since the last call.
  Progress take_progress();
  // Moves the outputs into the request's final event.
  Event take_result();

  RequestId id;
  Work request;
  uint64_t prompt_hash = 0;
  std::shared_ptr<PromptLengths> prompt_lengths;  // null if the length is known
  int prompt_shown = 0;                           // tokens that the drafter has seen
  std::vector<Sequence> sequences;
  size_t unfinished = 0;
  int64_t reported_step = -1;
  std::vector<float> label_logits;
  std::optional<Error> error;
};

// The SplitMix64 finaliser, chained. Changing it changes every seeded sample.
inline uint64_t extend_hash(uint64_t hash, int token) {
  hash += 0x9E3779B97F4A7C15 * (static_cast<uint64_t>(token) + 1);
  hash = (hash ^ (hash >> 30)) * 0xBF58476D1CE4E5B9;
  hash = (hash ^ (hash >> 27)) * 0x94D049BB133111EB;
  return hash ^ (hash >> 31);
}

inline int Sequence::most_to_draw() const { return group->most_to_draw() - drawn(); }
inline uint64_t Sequence::forecast_key() const { return extend_hash(group->id << 32, output.index); }

// Sets up the inputs. Left until admission, so that waiting samples do not each hold the prompt.
void start(Sequence& sequence);

// How many of its inputs came from the caller.
int given_inputs(const Sequence& sequence);

// Depends on the seed, the stream and the tokens so far, and on nothing else. So a sample that is resumed
// from its own tokens carries on exactly, and different prompts share no noise.
RandomKey random_key(const Sequence& sequence);

// `version` is that of the model's own weights.
void append_sampled(Sequence& sequence, const TokenResult& result, int version, const TokenTexts& texts);
void record_scored(Sequence& sequence, size_t index, const TokenResult& result, int version);

}  // namespace coppice
