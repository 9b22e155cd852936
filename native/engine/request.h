// What an engine is asked, and what it answers. Plain values: nothing here points into the engine.
#pragma once

#include <climits>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "core/error.h"
#include "kernels/sampling.h"
#include "model/weights.h"

namespace coppice {

using RequestId = uint64_t;

// What every request that runs the model has.
struct ModelInput {
  std::vector<int> prompt;
  std::shared_ptr<const Adapter> adapter;  // may be null
  int adapter_version = 0;                 // from the counter that numbers the weights
};

struct TokenBias {
  int token;
  float bias;
};

// What changes the logits of a draw. The defaults change nothing.
struct EditOptions {
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::vector<TokenBias> logit_bias;
  int min_tokens = 0;  // until then no stop token is drawn, and no stop string counts
};

// Ends with Completions. If it is aborted, they hold the tokens so far.
struct GenerateRequest : ModelInput {
  int samples = 1;
  int max_tokens = INT_MAX;  // the context and the cache bound it too
  SamplingParams sampling;
  EditOptions edits;
  uint64_t seed = 0;
  uint32_t first_stream = 0;     // sample i draws from random stream first_stream + i
  std::vector<int> stop_tokens;  // with the EOS ids, if those should end a sample
  std::vector<std::string> stop_strings;
  int top_logprobs = 0;
  bool raw_logprobs = false;
  bool reports_progress = false;  // sends Progress after each step
};

// Ends with Completions, which have no sampling_logprobs.
struct ScoreRequest : ModelInput {
  std::vector<std::vector<int>> completions;
  float temperature = 1;
  int top_logprobs = 0;
};

// Ends with a Classification of the prompt's last token.
struct ClassifyRequest : ModelInput {};

// What an update or a pause does with the requests that have started.
enum class InFlight : uint8_t { kKeep, kWait, kAbort };

// This and the requests below end with Done.
struct UpdateRequest {
  std::shared_ptr<const Weights> weights;
  int version = 0;  // above every earlier one of weights or adapters; the loaded weights have 0
  InFlight in_flight = InFlight::kKeep;
};

struct PauseRequest {
  InFlight in_flight = InFlight::kKeep;
};

struct ResumeRequest {};

// Starts the requests that are held, runs this many steps, or fewer if the work ends, and then pauses.
struct StepRequest {
  int steps = 1;
};

// Drops the cached blocks that no running sequence needs.
struct ClearCacheRequest {};

using Request = std::variant<GenerateRequest, ScoreRequest, ClassifyRequest, UpdateRequest, PauseRequest,
                             ResumeRequest, StepRequest, ClearCacheRequest>;

enum class Finish : uint8_t { kRunning, kStopToken, kStopString, kLength, kAbort };

// One sample or scored completion. The arrays have an entry for each token.
struct Completion {
  int index = 0;  // among those of its request
  std::vector<int> tokens;
  std::vector<float> logprobs;
  std::vector<float> sampling_logprobs;
  std::vector<float> entropy;
  std::vector<int> versions;
  std::vector<float> raw_logprobs;        // if they were asked for
  std::vector<RankedToken> top_logprobs;  // [token][Completions::top_count]
  Finish finish = Finish::kRunning;
};

struct Completions {
  std::vector<Completion> items;
  int top_count = 0;
  bool has_raw_logprobs = false;
};

// The samples that have grown or ended since the last Progress, with their new tokens alone. Unless the
// request fails, every token and every end is reported before its Completions.
struct Progress {
  Completions added;
};

struct Classification {
  std::vector<float> logits;  // one for each label
};

struct Done {};

// A request gets any number of Progress events, and then exactly one of another kind. An aborted request
// gets the Error ABORTED, unless it is a GenerateRequest or has already taken effect.
struct Event {
  RequestId id;
  std::variant<Progress, Completions, Classification, Done, Error> body;

  bool is_final() const { return !std::holds_alternative<Progress>(body); }
};

}  // namespace coppice
