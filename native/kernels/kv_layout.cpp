#include "kernels/kv_layout.h"

#include "core/error.h"

namespace coppice {

KvLayout float32_layout(const KvShape& shape) {
  if (shape.dtype != KvDType::kF32) throw Error("UNAVAILABLE", "the KV cache can only be float32");
  return {shape.layer_count, shape.kv_head_count, shape.head_dim};
}

KvLayer float32_layer(const KvCache& cache, int layer) {
  return {static_cast<float*>(cache.data), float32_layout(cache.shape), layer};
}

}  // namespace coppice
