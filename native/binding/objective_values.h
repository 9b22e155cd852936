// A compiled objective and its results, as lib/kernels/loss writes and reads them.
#pragma once

#include <napi.h>

#include "kernels/logits_gradient.h"
#include "kernels/loss/loss.h"

namespace coppice::binding {

loss::Objective objective_from(const Napi::Object& program);
loss::Packing packing_from(const Napi::Object& batch);
Divergence divergence_from(const Napi::Object& teacher);

// A new array with one field of each unmasked token in its place, and zeros elsewhere.
template <class Item, class Field>
Napi::Float32Array unpack(Napi::Env env, const loss::Packing& packing, std::span<const Item> items,
                          Field Item::* field) {
  auto array = Napi::Float32Array::New(env, packing.row_count);
  float* const data = array.Data();
  for (size_t token = 0; token < items.size(); ++token) {
    data[packing.rows[token]] = static_cast<float>(items[token].*field);
  }
  return array;
}

// The loss, each term's tallies, the means of `program.metrics` and the values of `program.statistics`.
Napi::Object report(const loss::Loss& loss, const Napi::Object& program);

}  // namespace coppice::binding
