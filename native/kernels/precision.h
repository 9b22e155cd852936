// What a model rounds, and to what. Each combination is a model of its own, with its own exact bits.
#pragma once

#include <cstdint>

namespace coppice {

// Of the products of the linear layers and of the head for tokens.
enum class Precision : uint8_t {
  kExact,  // float32 activations, and the weights as they come
  kBf16,   // both factors rounded to bfloat16, summed in float32
  kInt8,   // both factors quantized, summed in integers
};

// Of the stored keys and values, which are rounded once, as they are written.
enum class KvDType : uint8_t { kF32, kF16, kBf16, kInt8 };

struct Numerics {
  Precision precision = Precision::kExact;
  KvDType kv_dtype = KvDType::kF32;

  bool operator==(const Numerics&) const = default;
};

}  // namespace coppice
