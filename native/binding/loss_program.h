// An objective and its batch, as lossProgram() in lib/kernels/loss/batch.ts hands them over.
#pragma once

#include <napi.h>

#include "kernels/loss/bind.h"

namespace coppice::binding {

// Reading these two may run a caller's getters, so do it before borrowing any array.
loss::CompiledObjective compile_program(const Napi::Object& program);
loss::Batch batch_from(const Napi::Object& program);

// It borrows the program's arrays, and may then be used on any thread.
class LossProgram {
 public:
  LossProgram(const Napi::Object& program, bool from_logits);
  LossProgram(const LossProgram&) = delete;
  LossProgram& operator=(const LossProgram&) = delete;

  const loss::BoundObjective& bound() const { return bound_; }
  const loss::Objective& objective() const { return bound_.objective(); }
  const loss::Packing& packing() const { return batch_.packing(); }
  std::span<const int> offsets() const { return offsets_; }

  // { loss, metrics }
  Napi::Object report(Napi::Env env, const loss::Loss& loss) const;

 private:
  loss::CompiledObjective compiled_;
  loss::Batch batch_;
  loss::BoundObjective bound_;
  std::span<const int> offsets_;
};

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

}  // namespace coppice::binding
