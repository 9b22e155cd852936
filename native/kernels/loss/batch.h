#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/loss/objective.h"
#include "kernels/loss/packing.h"

namespace coppice::loss {

// The names that presets read, with spaces between. One batch may serve several presets, so none of these is
// ever an unknown input.
inline constexpr std::string_view kTokenArrays =
    "logprobs advantages oldLogprobs refLogprobs samplingLogprobs entropy meanLogprobs oldMeanLogprobs "
    "maskedImageLogprobs probeLogprobs values oldValues returns";
inline constexpr std::string_view kSequenceArrays =
    "sequenceAdvantages rewards mismatchedScores backwardLogprobs";
inline constexpr std::string_view kOtherArrays =
    "offsets mask groups pairs imagePairs totals weights demonstration exploratory historicalEntropy "
    "refLogits "
    "oldLogits teacherLogits contrastLogits";

bool is_standard_input(std::string_view name);

// A borrowed input. Its type and length are checked when it is read.
struct NamedArray {
  enum class Type : uint8_t { kF32, kF64, kI32, kU8, kOther };

  std::string name;
  Type type = Type::kOther;
  const void* data = nullptr;
  size_t length = 0;
  std::optional<Level> level;  // if the caller states it; otherwise the length tells
};

// A reduction over the whole step: one value, or one for each label of a group.
struct Statistic {
  double value = 0;
  std::optional<std::map<int, double>> by_group;
};

// By the text of the reduction, or by the name of a list of pairs for their number.
using Statistics = std::map<std::string, Statistic, std::less<>>;

// Of the step that a micro-batch is part of.
struct Totals {
  double tokens = 0;  // that are not masked
  double sequences = 0;
  bool is_local = false;  // statistics come from the micro-batch itself
  Statistics statistics;
  const char* advice = "";  // for a caller whose objective needs a statistic that is not here
};

// A caller's batch. It borrows the arrays, and owns what it derives from them.
class Batch {
 public:
  // `mask` may be empty. Without `totals`, the batch is the whole step.
  Batch(std::span<const int> offsets, std::span<const uint8_t> mask, std::vector<NamedArray> arrays,
        std::optional<Totals> totals);

  const Packing& packing() const { return packing_; }
  const Totals& totals() const { return totals_; }
  const std::vector<NamedArray>& arrays() const { return arrays_; }
  bool has(std::string_view name) const { return find(name) != nullptr; }

  // These throw if the array is missing or does not fit.
  Input input(std::string_view name);
  std::span<const int> pairs(std::string_view name);  // chosen, rejected, chosen, ...
  std::span<const int> group_labels();                // and the packing has groups from then on

  // An input with a value for each sequence.
  Input own_input(std::string name, std::vector<double> values);

 private:
  const NamedArray* find(std::string_view name) const;
  const NamedArray& require(std::string_view name) const;
  std::span<const int> copy_integers(std::string_view name);
  Level level_of(const NamedArray& array) const;
  void require_one_reading(const Input& input) const;

  Packing packing_;
  std::vector<NamedArray> arrays_;
  Totals totals_;
  std::optional<std::span<const int>> labels_;
  std::deque<std::vector<int>> integers_;
  std::deque<std::vector<double>> doubles_;
};

// For an input that the objective reads.
[[noreturn]] void refuse_missing(std::string_view name);

}  // namespace coppice::loss
