#pragma once

#include <span>
#include <vector>

#include "engine/step.h"
#include "kernels/backend.h"

namespace coppice {

// Draws for sequences with penalties, a bias or a minimum length. Their edits go into a copy of the row,
// which others may be reading, and change the draw alone: the logprob and the entropy stay the model's own.
// The copy passes through host memory, so it is the same code on every device.
class EditedSampler {
 public:
  EditedSampler(Backend& backend, int vocab_size);

  void sample(const Matrix& logits, std::span<const Reading> readings, std::span<TokenResult> results);

 private:
  void edit(const Sequence& sequence);

  Backend& backend_;
  Buffer rows_;
  std::vector<float> row_;
  std::vector<int> counts_;  // by token: 1 for being in the inputs, and 1 more for each time it was sampled
  std::vector<SampleQuery> draws_;
  std::vector<LogprobQuery> lookups_;
  std::vector<TokenResult> unedited_;
};

}  // namespace coppice
