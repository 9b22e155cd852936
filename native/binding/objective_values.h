// A compiled objective and its results, as lib/kernels/loss writes and reads them.
#pragma once

#include <napi.h>

#include "kernels/loss/loss.h"

namespace coppice::binding {

loss::Objective objective_from(const Napi::Object& program);
loss::Packing packing_from(const Napi::Object& batch);

// The loss, each term's tallies, the means of `program.metrics` and the values of `program.statistics`.
Napi::Object report(const loss::Loss& loss, const Napi::Object& program);

}  // namespace coppice::binding
