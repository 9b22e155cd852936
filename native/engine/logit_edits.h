#pragma once

#include <vector>

#include "engine/sequence.h"

namespace coppice {

// Turns a sample's penalties, bias and minimum length into the sampler's sparse edits.
class EditBuilder {
 public:
  explicit EditBuilder(int vocab_size) : place_of_token_(vocab_size, kUnedited) {}

  // Appends those of the sequence's next draw, one for each token that changes.
  void append(const Sequence& sequence, std::vector<LogitEdit>& edits);

 private:
  static constexpr int kUnedited = -1;

  std::vector<int> place_of_token_;  // among the sequence's edits; kUnedited between calls
  std::vector<int> times_sampled_;   // by place
};

}  // namespace coppice
