#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"
#include "engine/prefix_tree.h"
#include "kernels/sampling.h"
#include "model/weights.h"

namespace coppice {

enum class Finish : uint8_t { kRunning, kStopToken, kStopString, kLength, kAbort };

struct Request;

// One sample, one scored completion, or one classified prompt.
struct Sequence {
  // The results. For scoring, `tokens` is given.
  std::vector<int> tokens;
  std::vector<float> logprobs;
  std::vector<float> sampling_logprobs;
  std::vector<float> entropy;
  std::vector<int> versions;
  std::vector<float> raw_logprobs;
  std::vector<RankedToken> top_logprobs;  // [token][Request::top_logprobs]
  std::vector<float> label_logits;
  Finish finish = Finish::kRunning;

  // The engine's own state.
  Request* request = nullptr;
  uint32_t stream = 0;
  std::vector<int> inputs;  // what the model reads; empty until first admitted
  uint64_t inputs_hash = 0;
  Path path;
  int next_output = 0;  // the first position whose logits are still wanted
  int reached = 0;      // the most positions that it ever had in the cache
  std::string recent_text;
  size_t reported = 0;  // tokens that have been streamed, and 1 more once its end has been
};

// What changes the logits of a draw. The defaults change nothing.
struct LogitEdits {
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::vector<std::pair<int, float>> bias;
  int min_tokens = 0;  // until then no stop token is drawn, and no stop string counts
};

// What an update or a pause does with the requests that have started.
enum class InFlight : uint8_t { kKeep, kWait, kAbort };

// Handed to the engine, and handed back with its sequences finished or with an error.
struct Request {
  enum class Kind : uint8_t { kGenerate, kScore, kClassify, kClearCache, kUpdate, kPause, kResume };

  uint64_t id = 0;
  Kind kind = Kind::kGenerate;
  std::vector<int> prompt;
  std::vector<Sequence> sequences;
  SamplingKnobs knobs;
  std::shared_ptr<const Adapter> adapter;  // may be null
  int top_logprobs = 0;

  // For generating.
  uint64_t seed = 0;
  uint32_t first_stream = 0;
  int max_tokens = 0;
  std::vector<int> stop_tokens;
  std::vector<std::string> stop_strings;
  LogitEdits edits;
  bool raw_logprobs = false;
  bool streams = false;
  // Not the request itself but news of it: the sequences that have any, with their new tokens alone, and each
  // with its index as `stream`.
  bool is_progress = false;

  // For an update or a pause.
  InFlight in_flight = InFlight::kKeep;
  std::shared_ptr<const Weights> weights;
  int version = 0;  // of those weights, or of the adapter. Each is above all earlier ones, which begin at 0.

  std::optional<Error> error;
  size_t unfinished = 0;

  bool is_work() const { return kind == Kind::kGenerate || kind == Kind::kScore || kind == Kind::kClassify; }
};

}  // namespace coppice
