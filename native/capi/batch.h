// The inputs of a loss, from C's structs.
#pragma once

#include <optional>

#include "capi/arguments.h"
#include "kernels/logits_problem.h"
#include "kernels/loss/batch.h"
#include "kernels/loss/compile.h"

struct coppice_objective {  // NOLINT(readability-identifier-naming): C's name
  coppice::loss::CompiledObjective compiled;
};

namespace coppice::capi {

loss::Batch batch_from(const coppice_batch& given);

LogitsSource head_source(const std::string& prefix, const coppice_matrix* hidden,
                         const coppice_matrix* weight);
// In a batch that batch_from() has accepted.
std::optional<LogitsSource> find_teacher(const coppice_batch& given, const std::string& name);

}  // namespace coppice::capi
