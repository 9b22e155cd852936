#include "engine/logit_edits.h"

#include <limits>

namespace coppice {

// As in vLLM, repetition looks at the prompt too, and presence and frequency only at what was sampled.
void EditBuilder::append(const Sequence& sequence, std::vector<LogitEdit>& edits) {
  const GenerateRequest& request = *sequence.group->generation();
  const EditOptions& options = request.edits;
  const std::vector<int>& sampled = sequence.output.tokens;
  const size_t first = edits.size();
  const auto edit_for = [&](int token) -> LogitEdit& {
    int& place = place_of_token_[token];
    if (place == kUnedited) {
      place = static_cast<int>(edits.size() - first);
      edits.push_back({token});
    }
    return edits[first + place];
  };

  if (options.presence_penalty != 0 || options.frequency_penalty != 0) {
    for (const int token : sampled) edit_for(token);
    times_sampled_.assign(edits.size() - first, 0);
    for (const int token : sampled) ++times_sampled_[place_of_token_[token]];
    for (size_t place = 0; place < times_sampled_.size(); ++place) {
      edits[first + place].penalty =
          options.frequency_penalty * static_cast<float>(times_sampled_[place]) + options.presence_penalty;
    }
  }
  if (options.repetition_penalty != 1) {
    for (const int token : sequence.inputs) edit_for(token).repetition = options.repetition_penalty;
  }
  for (const auto& [token, bias] : options.logit_bias) edit_for(token).bias += bias;
  if (std::ssize(sampled) < options.min_tokens) {
    for (const int token : request.stop_tokens)
      edit_for(token).bias = -std::numeric_limits<float>::infinity();
  }
  for (size_t i = first; i < edits.size(); ++i) place_of_token_[edits[i].token] = kUnedited;
}

}  // namespace coppice
