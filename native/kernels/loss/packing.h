#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace coppice::loss {

// The unmasked tokens of a batch, numbered without gaps. Losses see no others, so those may hold anything.
struct Packing {
  // `mask` and `group_labels` may be empty.
  Packing(std::span<const int> offsets, std::span<const uint8_t> mask, std::span<const int> group_labels);

  void set_groups(std::span<const int> labels);  // one for each sequence

  int token_count() const { return static_cast<int>(rows.size()); }
  int sequence_count() const { return static_cast<int>(starts.size()) - 1; }
  int length(int sequence) const { return starts[sequence + 1] - starts[sequence]; }

  int row_count;               // masked tokens too
  std::vector<int> rows;       // each token's place in the caller's arrays
  std::vector<int> sequences;  // each token's sequence
  std::vector<int> starts;     // [sequence + 1]
  std::vector<int> groups;     // each sequence's group, as the first sequence in it
};

}  // namespace coppice::loss
