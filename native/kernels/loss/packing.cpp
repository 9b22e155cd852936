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
  std::unordered_map<int, int> first_with_label;
  for (int sequence = 0; sequence + 1 < std::ssize(offsets); ++sequence) {
    for (int row = offsets[sequence]; row < offsets[sequence + 1]; ++row) {
      if (!mask.empty() && mask[row] == 0) continue;
      rows.push_back(row);
      sequences.push_back(sequence);
    }
    starts.push_back(token_count());
    const int label = group_labels.empty() ? 0 : group_labels[sequence];
    groups.push_back(first_with_label.try_emplace(label, sequence).first->second);
  }
}

}  // namespace coppice::loss
