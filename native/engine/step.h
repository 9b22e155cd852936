#pragma once

#include <vector>

#include "engine/sequence.h"
#include "model/decoder.h"

namespace coppice {

// A sequence wants the logits at one of its positions.
struct LogitsRequest {
  Sequence* sequence;
  int position;
  int output;  // an index into Step::output_rows
};

// One forward pass. Sequences with the same tokens so far read the same row.
struct Step {
  std::vector<int> tokens;
  std::vector<int> positions;
  std::vector<KvSlot> slots;
  std::vector<SequenceSpan> spans;
  std::vector<KvCopy> copies;
  std::vector<int> output_rows;
  std::vector<AdapterRun> adapter_runs;
  std::vector<LogitsRequest> logits_requests;
  // For rows whose token is a guess. They come last, in the order of a sequence's positions.
  std::vector<LogitsRequest> draft_requests;

  int row_count() const { return static_cast<int>(tokens.size()); }
  DecoderInput input() const {
    return {tokens, positions, output_rows, {spans, slots, copies}, adapter_runs};
  }

  // Whether a draft's row holds the token that its sequence has just drawn, and so the next logits.
  bool is_confirmed(const LogitsRequest& draft) const {
    const std::vector<int>& inputs = draft.sequence->inputs;
    return draft.sequence->is_running() && std::ssize(inputs) == draft.position + 1 &&
           inputs.back() == tokens[output_rows[draft.output]];
  }

  void clear() {
    tokens.clear();
    positions.clear();
    slots.clear();
    spans.clear();
    copies.clear();
    output_rows.clear();
    adapter_runs.clear();
    logits_requests.clear();
    draft_requests.clear();
  }
};

}  // namespace coppice
