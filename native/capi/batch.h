#pragma once

#include <optional>
#include <vector>

#include "capi/arguments.h"
#include "capi/fields.h"
#include "kernels/logits_problem.h"
#include "kernels/loss/objective.h"

namespace coppice::capi {

LogitsSource head_source(const std::string& prefix, const coppice_matrix* hidden,
                         const coppice_matrix* weight);

// A caller's batch, checked. It notes which inputs were read.
class Batch {
 public:
  // `names` are the objective's lists of the arrays that presets read.
  Batch(const coppice_batch* given, const Fields& names);

  const loss::Packing& packing() const { return packing_; }
  const coppice_totals& totals() const { return totals_; }

  bool has(std::string_view name) const { return find(name) != nullptr; }
  loss::Input input(std::string_view name);
  std::vector<int> pairs(std::string_view name);  // chosen, rejected, chosen, ...
  LogitsSource teacher(std::string_view name);
  void require(std::string_view name);

  // Call last: a misspelt optional input must not be ignored.
  void refuse_unknown() const;

 private:
  const coppice_array* find(std::string_view name) const;
  std::span<const int> integers(std::string_view name) const;
  loss::Packing pack(const coppice_batch& given) const;
  bool is_listed(std::string_view list, std::string_view name) const;

  Fields names_;
  std::span<const coppice_array> arrays_;
  std::span<const coppice_teacher> teachers_;
  loss::Packing packing_;
  coppice_totals totals_;
  Words used_;
};

}  // namespace coppice::capi
