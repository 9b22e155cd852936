// What every entry point does: check what C gave it, and turn an exception into a status.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "capi/coppice.h"
#include "core/check.h"
#include "core/error.h"
#include "core/views.h"

namespace coppice::capi {

// Call inside a catch block. Keeps the message for coppice_last_error().
coppice_status record_error() noexcept;

template <class Body>
coppice_status guarded(const Body& body) noexcept {
  try {
    body();
    return COPPICE_OK;
  } catch (...) {
    return record_error();
  }
}

int count_of(std::string_view name, int64_t value);  // from 0, and small enough for an int
// It may be null if `count` is 0.
void require_memory(std::string_view name, const void* data, size_t count, size_t alignment);

template <class T>
std::span<T> span_of(std::string_view name, T* data, size_t count) {
  require_memory(name, static_cast<const void*>(data), count, alignof(T));
  return {data, count};
}

// Empty if `data` is null.
template <class T>
std::span<T> optional_span_of(std::string_view name, T* data, size_t count) {
  return span_of(name, data, data ? count : 0);
}

template <class T>
T& required(std::string_view name, T* pointer) {
  return span_of(name, pointer, 1)[0];
}

Matrix matrix_of(std::string_view name, const coppice_matrix* given);
// Throws if the two share memory.
void require_apart(std::string_view name, const Matrix& output, const Matrix& input);
// `data` as an output in the shape of `input`.
Matrix gradient_of(std::string_view name, const void* data, DType dtype, const Matrix& input);

}  // namespace coppice::capi
