#include "kernels/loss/batch.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/check.h"
#include "core/error.h"

namespace coppice::loss {
namespace {

bool is_listed(std::string_view list, std::string_view name) {
  while (!list.empty()) {
    const auto [first, rest] = cut(list, ' ');
    if (first == name) return true;
    list = rest;
  }
  return false;
}

bool holds_logprobs(std::string_view name) {
  return name.ends_with("logprobs") || name.ends_with("Logprobs");
}

template <class T>
std::span<const T> elements(const NamedArray& array) {
  return {static_cast<const T*>(array.data), array.length};
}

template <class T>
std::vector<double> widened(const NamedArray& array) {
  return {elements<T>(array).begin(), elements<T>(array).end()};
}

}  // namespace

bool is_standard_input(std::string_view name) {
  return is_listed(kTokenArrays, name) || is_listed(kSequenceArrays, name) || is_listed(kOtherArrays, name);
}

void refuse_missing(std::string_view name) {
  const std::string wanted(name == "advantages" ? "advantages or sequenceAdvantages" : name);
  throw Error("INVALID_ARGUMENT", "batch: the objective needs " + wanted + ", which is missing");
}

Batch::Batch(std::span<const int> offsets, std::span<const uint8_t> mask, std::vector<NamedArray> arrays,
             std::optional<Totals> totals)
    : packing_(offsets, mask, {}), arrays_(std::move(arrays)) {
  totals_ = std::move(totals).value_or(Totals{
      static_cast<double>(packing_.token_count()), static_cast<double>(packing_.sequence_count()), true, {}});
  for (const auto& [name, total] :
       {std::pair{"totals.tokens", totals_.tokens}, std::pair{"totals.sequences", totals_.sequences}}) {
    if (std::isfinite(total) && (total > 0 || (total == 0 && packing_.token_count() == 0))) continue;
    refuse(name, "a positive number", show(total));
  }
  if (has("advantages") && has("sequenceAdvantages"))
    refuse("batch", "advantages or sequenceAdvantages", "both");
}

const NamedArray* Batch::find(std::string_view name) const {
  const auto found = std::ranges::find(arrays_, name, &NamedArray::name);
  return found == arrays_.end() ? nullptr : &*found;
}

const NamedArray& Batch::require(std::string_view name) const {
  const NamedArray* array = find(name);
  if (!array) refuse_missing(name);
  return *array;
}

Input Batch::input(std::string_view name) {
  using Type = NamedArray::Type;
  const NamedArray& array = require(name);
  // Flags and counts may be integers.
  const bool is_float = array.type == Type::kF32 || array.type == Type::kF64;
  if (array.type == Type::kOther || (!is_float && is_listed(kTokenArrays, name))) {
    refuse(name, "a typed array of float32 or float64 values", "another type");
  }
  Input input{array.name, level_of(array), holds_logprobs(name), {}, {}};
  if (array.type == Type::kF32) {
    input.floats = elements<float>(array);
  } else if (array.type == Type::kF64) {
    input.doubles = elements<double>(array);
  } else {
    input.doubles =
        doubles_.emplace_back(array.type == Type::kI32 ? widened<int>(array) : widened<uint8_t>(array));
  }
  const bool is_ambiguous = !array.level && input.level == Level::kSequence &&
                            packing_.row_count == packing_.sequence_count() &&
                            !is_listed(kSequenceArrays, name);
  if (is_ambiguous) require_one_reading(input);
  return input;
}

// An array that fits both levels counts as the sequences', which every kind of term takes.
Level Batch::level_of(const NamedArray& array) const {
  const std::string& name = array.name;
  bool for_tokens = !is_listed(kSequenceArrays, name);
  bool for_sequences = !is_listed(kTokenArrays, name) || (array.level && name == "advantages");
  if (array.level) {
    for_tokens &= array.level == Level::kToken;
    for_sequences &= array.level == Level::kSequence;
    if (!for_tokens && !for_sequences) {
      const char* const each[] = {"one for each token", "one for each sequence"};
      const int stated = array.level == Level::kToken ? 0 : 1;
      refuse(name, each[1 - stated], each[stated]);
    }
  }
  if (for_sequences && std::cmp_equal(array.length, packing_.sequence_count())) return Level::kSequence;
  if (for_tokens && std::cmp_equal(array.length, packing_.row_count)) return Level::kToken;
  std::string expected = "one for each of ";
  if (for_tokens) expected += show(packing_.row_count) + (for_sequences ? " tokens or " : " tokens");
  if (for_sequences) expected += show(packing_.sequence_count()) + " sequences";
  refuse(name, expected, std::to_string(array.length));
}

// With as many tokens as sequences, an array's length does not say which it is for, so both must agree.
void Batch::require_one_reading(const Input& input) const {
  const auto at = [&](int index) {
    return input.floats.empty() ? input.doubles[index] : input.floats[index];
  };
  for (int token = 0; token < packing_.token_count(); ++token) {
    const int row = packing_.rows[token];
    if (row == packing_.sequences[token] || at(row) == at(packing_.sequences[token])) continue;
    throw Error("INVALID_ARGUMENT", input.name + ": could be for each of " + show(packing_.row_count) +
                                        " tokens or for each of as many sequences. Give a masked token to a "
                                        "sequence that has none");
  }
}

Input Batch::own_input(std::string name, std::vector<double> values) {
  return {std::move(name), Level::kSequence, false, {}, doubles_.emplace_back(std::move(values))};
}

// A copy, since shared memory could change between a check and a use.
std::span<const int> Batch::copy_integers(std::string_view name) {
  const NamedArray& array = require(name);
  if (array.type != NamedArray::Type::kI32) refuse(name, "a typed array of int32 values", "another type");
  return integers_.emplace_back(elements<int>(array).begin(), elements<int>(array).end());
}

std::span<const int> Batch::group_labels() {
  if (labels_) return *labels_;
  const std::span<const int> labels = copy_integers("groups");
  if (std::ssize(labels) != packing_.sequence_count()) {
    refuse("groups", "a label for each of " + show(packing_.sequence_count()) + " sequences",
           std::to_string(labels.size()));
  }
  packing_.set_groups(labels);
  return labels_.emplace(labels);
}

std::span<const int> Batch::pairs(std::string_view name) {
  const int sequences = packing_.sequence_count();
  if (name == "pairs" && !has(name)) {
    if (sequences % 2 != 0)
      refuse("offsets", "an even number of sequences, or pairs in the batch", show(sequences));
    std::vector<int>& in_order = integers_.emplace_back(sequences);
    std::iota(in_order.begin(), in_order.end(), 0);
    return in_order;
  }
  const std::span<const int> pairs = copy_integers(name);
  if (pairs.size() % 2 != 0) refuse(name, "two indices for each pair", std::to_string(pairs.size()));
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (pairs[i] >= 0 && pairs[i] < sequences) continue;
    refuse(element(name, i), "a sequence from 0 to " + show(sequences - 1), show(pairs[i]));
  }
  return pairs;
}

}  // namespace coppice::loss
