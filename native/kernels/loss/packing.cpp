#include "kernels/loss/packing.h"

#include <algorithm>
#include <unordered_map>

#include "core/error.h"

namespace coppice::loss {

Packing::Packing(std::span<const int> offsets, std::span<const uint8_t> mask,
                 std::span<const int> group_labels)
    : row_count(offsets.empty() ? 0 : offsets.back()), starts{0} {
  if (offsets.empty() || offsets[0] != 0 || !std::ranges::is_sorted(offsets) ||
      (!mask.empty() && std::ssize(mask) != row_count) ||
      (!group_labels.empty() && group_labels.size() + 1 != offsets.size())) {
    throw Error("INVALID_ARGUMENT", "offsets, mask and groups do not fit together");
  }
  rows.reserve(row_count);
  sequences.reserve(row_count);
  for (int sequence = 0; sequence + 1 < std::ssize(offsets); ++sequence) {
    for (int row = offsets[sequence]; row < offsets[sequence + 1]; ++row) {
      if (!mask.empty() && mask[row] == 0) continue;
      rows.push_back(row);
      sequences.push_back(sequence);
    }
    starts.push_back(token_count());
  }
  groups.resize(sequence_count());
  set_groups(group_labels);
}

void Packing::set_groups(std::span<const int> labels) {
  std::unordered_map<int, int> first_with_label;
  for (int sequence = 0; sequence < std::ssize(labels); ++sequence) {
    groups[sequence] = first_with_label.try_emplace(labels[sequence], sequence).first->second;
  }
}

}  // namespace coppice::loss
