#include "capi/batch.h"

#include <algorithm>

namespace coppice::capi {
namespace {

using loss::NamedArray;

std::span<const int> checked_offsets(const coppice_batch& given) {
  const int sequences = count_of("sequence_count", given.sequence_count);
  const int tokens = count_of("token_count", given.token_count);
  const auto offsets = span_of("offsets", given.offsets, sequences + 1);
  if (offsets[0] != 0) refuse("offsets[0]", "0", show(offsets[0]));
  for (int i = 1; i <= sequences; ++i) {
    if (offsets[i] >= offsets[i - 1]) continue;
    refuse(element("offsets", i), "at least " + show(offsets[i - 1]), show(offsets[i]));
  }
  if (offsets.back() == tokens) return offsets;
  refuse(element("offsets", sequences), "the number of tokens, " + show(tokens), show(offsets.back()));
}

// Appends an entry with the name alone.
NamedArray& add_name(std::vector<NamedArray>& arrays, const std::string& place, const char* given) {
  const std::string name = &required(place + ".name", given);
  if (name == "offsets" || name == "mask" || name == "totals") {
    refuse(name, "the field of coppice_batch", "an array of that name");
  }
  if (std::ranges::count(arrays, name, &NamedArray::name) > 0) refuse(name, "one in the batch", "two");
  arrays.emplace_back().name = name;
  return arrays.back();
}

void set_values(NamedArray& array, const coppice_array& given) {
  if (given.dtype != COPPICE_F32 && given.dtype != COPPICE_F64 && given.dtype != COPPICE_I32) return;
  array.data = given.data;
  array.length = count_of(array.name, given.length);
  require_memory(array.name, array.data, array.length, given.dtype == COPPICE_F64 ? 8 : 4);
  if (given.dtype == COPPICE_I32) {
    array.type = NamedArray::Type::kI32;
    return;
  }
  array.type = given.dtype == COPPICE_F32 ? NamedArray::Type::kF32 : NamedArray::Type::kF64;
  if (given.level != COPPICE_PER_TOKEN && given.level != COPPICE_PER_SEQUENCE) {
    refuse(array.name, "the level of tokens or sequences", show(given.level));
  }
  array.level = given.level == COPPICE_PER_TOKEN ? loss::Level::kToken : loss::Level::kSequence;
}

std::optional<loss::Totals> totals_from(const coppice_totals* given) {
  if (!given) return std::nullopt;
  const auto [tokens, sequences, local_statistics] = required("totals", given);
  return loss::Totals{tokens,
                      sequences,
                      local_statistics != 0,
                      {},
                      "Pass the step as one batch, or set local_statistics to use each micro-batch's own"};
}

}  // namespace

loss::Batch batch_from(const coppice_batch& given) {
  std::vector<NamedArray> arrays;
  const auto listed = span_of("arrays", given.arrays, count_of("array_count", given.array_count));
  for (size_t i = 0; i < listed.size(); ++i) {
    set_values(add_name(arrays, element("arrays", i), listed[i].name), listed[i]);
  }
  const auto teachers = span_of("teachers", given.teachers, count_of("teacher_count", given.teacher_count));
  for (size_t i = 0; i < teachers.size(); ++i) add_name(arrays, element("teachers", i), teachers[i].name);
  const std::span<const int> offsets = checked_offsets(given);
  return {offsets, optional_span_of("mask", given.mask, offsets.back()), std::move(arrays),
          totals_from(given.totals)};
}

LogitsSource head_source(const std::string& prefix, const coppice_matrix* hidden,
                         const coppice_matrix* weight) {
  const Matrix rows = matrix_of(prefix + "hidden", hidden);
  const Matrix head = matrix_of(prefix + "weight", weight);
  if (head.cols == rows.cols && head.rows > 0) return {rows, head};
  refuse(prefix + "weight", "the shape [vocabulary, " + show(rows.cols) + "]",
         show(head.rows) + " by " + show(head.cols));
}

std::optional<LogitsSource> find_teacher(const coppice_batch& given, const std::string& name) {
  for (const coppice_teacher& teacher : std::span(given.teachers, given.teacher_count)) {
    if (name != teacher.name) continue;
    if (teacher.head.data) return head_source(name + ".", &teacher.rows, &teacher.head);
    return LogitsSource{matrix_of(name, &teacher.rows), std::nullopt};
  }
  return std::nullopt;
}

}  // namespace coppice::capi
