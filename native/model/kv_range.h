#pragma once

#include <string>
#include <string_view>

#include "core/error.h"
#include "kernels/precision.h"

namespace coppice {

// A key or value beyond float16's range is stored as NaN, and shows only in the logits. This adds that likely
// cause to their error.
inline Error with_kv_range_hint(const Error& error, KvDType dtype) {
  if (dtype != KvDType::kF16 || std::string_view(error.code()) != "NON_FINITE") return error;
  return {error.code(), std::string(error.what()) +
                            "; if a key or value has outgrown float16, `kvDtype: bf16` has the range for it"};
}

}  // namespace coppice
