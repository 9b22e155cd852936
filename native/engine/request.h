#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"
#include "engine/prefix_tree.h"
#include "kernels/sampling.h"

namespace coppice {

enum class Finish : uint8_t { kRunning, kStopToken, kStopString, kLength, kAbort };

struct Request;

// One sample or one scored completion.
struct Sequence {
  // The results. For scoring, `tokens` is given.
  std::vector<int> tokens;
  std::vector<float> logprobs;
  std::vector<float> sampling_logprobs;
  std::vector<float> entropy;
  std::vector<float> raw_logprobs;
  std::vector<RankedToken> top_logprobs;  // [token][Request::top_logprobs]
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
};

// Handed to the engine, and handed back with its sequences finished or with an error.
struct Request {
  enum class Kind : uint8_t { kGenerate, kScore, kClearCache };

  uint64_t id = 0;
  Kind kind = Kind::kGenerate;
  std::vector<int> prompt;
  std::vector<Sequence> sequences;
  SamplingKnobs knobs;

  // For generating.
  uint64_t seed = 0;
  uint32_t first_stream = 0;
  int max_tokens = 0;
  std::vector<int> stop_tokens;
  std::vector<std::string> stop_strings;
  bool raw_logprobs = false;
  int top_logprobs = 0;

  std::optional<Error> error;
  size_t unfinished = 0;
};

}  // namespace coppice
