#include "capi/batch.h"

#include <cmath>
#include <numeric>

namespace coppice::capi {
namespace {

template <class Named>
std::span<const Named> named_list(const std::string& list, const Named* items, int64_t count) {
  const auto all = span_of(list, items, count_of("the count of " + list, count));
  Words names;
  for (const Named& item : all) {
    required(element(list, names.size()) + ".name", item.name);
    if (contains(names, item.name)) refuse(item.name, "one in the batch", "two");
    names.emplace_back(item.name);
  }
  return all;
}

Error missing(std::string_view name) {
  return {"INVALID_ARGUMENT", "batch: the objective needs " + std::string(name) + ", which is missing"};
}

}  // namespace

LogitsSource head_source(const std::string& prefix, const coppice_matrix* hidden,
                         const coppice_matrix* weight) {
  const Matrix rows = matrix_of(prefix + "hidden", hidden);
  const Matrix head = matrix_of(prefix + "weight", weight);
  if (head.cols == rows.cols && head.rows > 0) return {rows, head};
  refuse(prefix + "weight", "the shape [vocabulary, " + show(rows.cols) + "]",
         show(head.rows) + " by " + show(head.cols));
}

Batch::Batch(const coppice_batch* given, const Fields& names)
    : names_(names),
      arrays_(named_list("arrays", required("batch", given).arrays, required("batch", given).array_count)),
      teachers_(named_list("teachers", given->teachers, given->teacher_count)),
      packing_(pack(*given)),
      totals_{static_cast<double>(packing_.token_count()), static_cast<double>(packing_.sequence_count()),
              1} {
  if (!given->totals) return;
  totals_ = required("totals", given->totals);
  for (const double total : {totals_.tokens, totals_.sequences}) {
    if (std::isfinite(total) && (total > 0 || (total == 0 && packing_.token_count() == 0))) continue;
    refuse("totals", "positive numbers of tokens and sequences", show(total));
  }
}

loss::Packing Batch::pack(const coppice_batch& given) const {
  const int sequences = count_of("sequence_count", given.sequence_count);
  const int tokens = count_of("token_count", given.token_count);
  const auto offsets = span_of("offsets", given.offsets, sequences + 1);
  if (offsets[0] != 0) refuse("offsets[0]", "0", show(offsets[0]));
  for (int i = 1; i <= sequences; ++i) {
    if (offsets[i] >= offsets[i - 1]) continue;
    refuse(element("offsets", i), "at least " + show(offsets[i - 1]), show(offsets[i]));
  }
  if (offsets.back() != tokens) {
    refuse(element("offsets", sequences), "the number of tokens, " + show(tokens), show(offsets.back()));
  }
  const auto groups = has("groups") ? integers("groups") : std::span<const int>();
  if (has("groups") && std::ssize(groups) != sequences) {
    refuse("groups", "a label for each of " + show(sequences) + " sequences", std::to_string(groups.size()));
  }
  return {offsets, optional_span_of("mask", given.mask, tokens), groups};
}

const coppice_array* Batch::find(std::string_view name) const {
  for (const coppice_array& array : arrays_) {
    if (name == array.name) return &array;
  }
  return nullptr;
}

void Batch::require(std::string_view name) {
  const coppice_array* array = find(name);
  if (!array) throw missing(name);
  used_.emplace_back(array->name);
}

bool Batch::is_listed(std::string_view list, std::string_view name) const {
  return contains(split(names_.text(list)), name);
}

std::span<const int> Batch::integers(std::string_view name) const {
  const coppice_array& array = *find(name);
  if (array.dtype != COPPICE_I32) refuse(name, "int32 values", "the dtype " + show(array.dtype));
  return span_of(name, static_cast<const int*>(array.data), count_of(name, array.length));
}

loss::Input Batch::input(std::string_view name) {
  require(name);
  const auto [own_name, data, dtype, level, length] = *find(name);
  const bool per_token = level == COPPICE_PER_TOKEN;
  if (!per_token && level != COPPICE_PER_SEQUENCE)
    refuse(name, "the level of tokens or sequences", show(level));
  const std::string each = per_token ? "token" : "sequence";
  const std::string other = per_token ? "sequence" : "token";
  if (name != "advantages" && is_listed(other, name))
    refuse(name, "one for each " + other, "one for each " + each);
  const int count = per_token ? packing_.row_count : packing_.sequence_count();
  if (length != count)
    refuse(name, "one for each of " + show(count) + " " + each + "s", std::to_string(length));

  loss::Input input{own_name,
                    per_token ? loss::Level::kToken : loss::Level::kSequence,
                    name == "logprobs" || name.ends_with("Logprobs"),
                    {},
                    {}};
  if (dtype == COPPICE_F32) {
    input.floats = span_of(name, static_cast<const float*>(data), count);
  } else if (dtype == COPPICE_F64) {
    input.doubles = span_of(name, static_cast<const double*>(data), count);
  } else {
    refuse(name, "float32 or float64 values", "the dtype " + show(dtype));
  }
  return input;
}

std::vector<int> Batch::pairs(std::string_view name) {
  const int sequences = packing_.sequence_count();
  if (name == "pairs" && !has(name)) {
    if (sequences % 2 != 0)
      refuse("offsets", "an even number of sequences, or pairs in the batch", show(sequences));
    std::vector<int> in_order(sequences);
    std::iota(in_order.begin(), in_order.end(), 0);
    return in_order;
  }
  require(name);
  const auto given = integers(name);
  if (given.size() % 2 != 0) refuse(name, "two indices for each pair", std::to_string(given.size()));
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i] >= 0 && given[i] < sequences) continue;
    refuse(element(name, i), "a sequence from 0 to " + show(sequences - 1), show(given[i]));
  }
  return {given.begin(), given.end()};
}

LogitsSource Batch::teacher(std::string_view name) {
  for (const coppice_teacher& teacher : teachers_) {
    if (name != teacher.name) continue;
    used_.emplace_back(teacher.name);
    if (teacher.head.data) return head_source(std::string(name) + ".", &teacher.rows, &teacher.head);
    return {matrix_of(name, &teacher.rows), std::nullopt};
  }
  throw missing(name);
}

void Batch::refuse_unknown() const {
  const auto check = [&](const char* name) {
    // The standard names of what is not an array here.
    const bool is_field = contains({"offsets", "mask", "totals", "sequenceAdvantages"}, name);
    const bool is_standard =
        is_listed("token", name) || is_listed("sequence", name) || is_listed("other", name);
    if (contains(used_, name) || (is_standard && !is_field)) return;
    throw Error("INVALID_ARGUMENT",
                "batch: unknown input '" + std::string(name) + "'; the objective does not read it");
  };
  for (const coppice_array& array : arrays_) check(array.name);
  for (const coppice_teacher& teacher : teachers_) check(teacher.name);
}

}  // namespace coppice::capi
