// The life of a sequence: what it reads, what it draws with, and when it ends.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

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

// Sets up the inputs. Left until admission, so that waiting samples do not each hold the prompt.
void start(Sequence& sequence);

// How many of its inputs came from the caller.
int given_inputs(const Sequence& sequence);

// Depends on the seed, the stream and the tokens so far, and on nothing else. So a sample that is resumed
// from its own tokens carries on exactly, and different prompts share no noise.
RandomKey random_key(const Sequence& sequence);

bool needs_edits(const Sequence& sequence);

// `version` is that of the model's own weights.
void append_sampled(Sequence& sequence, const TokenResult& result, int version, const TokenTexts& texts);
void record_scored(Sequence& sequence, int position, const TokenResult& result, int version);

// A score has one version throughout, so after an update the unfinished ones begin again.
void restart_scores(Request& request);

// Null if there is no news since the last call.
std::unique_ptr<Request> take_progress(Request& request);

// Ends the sequences that are still running. They keep the tokens that they have.
void cancel(Request& request);

}  // namespace coppice
