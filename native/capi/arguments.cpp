#include "capi/arguments.h"

#include <climits>
#include <cstdio>
#include <new>
#include <utility>

namespace coppice::capi {
namespace {

// Fixed, so that reporting an error needs no memory.
thread_local char last_error[1024];

coppice_status record(std::string_view code, const char* message) {
  constexpr std::pair<std::string_view, coppice_status> kStatuses[] = {
      {"INVALID_ARGUMENT", COPPICE_INVALID_ARGUMENT},
      {"NON_FINITE", COPPICE_NON_FINITE},
      {"OUT_OF_MEMORY", COPPICE_OUT_OF_MEMORY},
      {"UNAVAILABLE", COPPICE_UNAVAILABLE},
      {"INVALID_MODEL", COPPICE_INVALID_MODEL},
      {"CONTEXT_LENGTH", COPPICE_CONTEXT_LENGTH},
      {"ABORTED", COPPICE_ABORTED},
      {"CLOSED", COPPICE_CLOSED},
      {"PENDING", COPPICE_PENDING}};
  std::snprintf(last_error, sizeof last_error, "%s", message);
  for (const auto& [name, status] : kStatuses) {
    if (code == name) return status;
  }
  return COPPICE_INTERNAL;
}

size_t bytes_of(const Matrix& matrix) { return size_of(matrix.dtype) * matrix.rows * matrix.cols; }

}  // namespace

coppice_status record_error() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    return record("OUT_OF_MEMORY", "out of memory");
  } catch (const std::exception& error) {
    return record("INTERNAL", error.what());
  } catch (...) {
    return record("INTERNAL", "an unknown exception");
  }
}

int count_of(std::string_view name, int64_t value) {
  // Kernels round counts up to whole tiles.
  require_within(name, static_cast<double>(value), 0, INT_MAX / 2);
  return static_cast<int>(value);
}

void require_memory(std::string_view name, const void* data, size_t count, size_t alignment) {
  if (count == 0) return;
  if (!data) refuse(name, "a pointer", "NULL");
  if (reinterpret_cast<uintptr_t>(data) % alignment != 0) {
    refuse(name, "a pointer aligned to " + std::to_string(alignment) + " bytes", "one that is not");
  }
}

Matrix matrix_of(std::string_view name, const coppice_matrix* given) {
  static_assert(COPPICE_F32 == int{uint8_t(DType::kF32)} && COPPICE_BF16 == int{uint8_t(DType::kBf16)} &&
                COPPICE_F16 == int{uint8_t(DType::kF16)});
  const auto [data, dtype, rows, cols] = required(name, given);
  const std::string prefix = std::string(name) + ".";
  if (dtype < COPPICE_F32 || dtype > COPPICE_F16) refuse(prefix + "dtype", "F32, BF16 or F16", show(dtype));
  const Matrix matrix{data, static_cast<DType>(dtype), count_of(prefix + "rows", rows),
                      count_of(prefix + "cols", cols)};
  require_within(prefix + "cols", matrix.cols, 1);
  require_memory(prefix + "data", data, matrix.rows, size_of(matrix.dtype));
  return matrix;
}

void require_apart(std::string_view name, const Matrix& output, const Matrix& input) {
  const auto first = reinterpret_cast<uintptr_t>(output.data);
  const auto second = reinterpret_cast<uintptr_t>(input.data);
  if (first < second + bytes_of(input) && second < first + bytes_of(output)) {
    refuse(name, "memory apart from the other matrices", "an overlap");
  }
}

Matrix gradient_of(std::string_view name, const void* data, DType dtype, const Matrix& input) {
  require_memory(name, data, input.rows, size_of(dtype));
  return {data, dtype, input.rows, input.cols};
}

}  // namespace coppice::capi

int32_t coppice_abi_version() { return COPPICE_ABI_VERSION; }

const char* coppice_last_error() { return coppice::capi::last_error; }
