#pragma once

#include <memory>

#include "model/layers/builder.h"
#include "model/layers/rope.h"
#include "model/layers/sublayer.h"

namespace coppice {

// `prefix` is like "layers.3.". `rope` may be null, and must outlive the result.
std::unique_ptr<Sublayer> make_attention(const LayerBuilder& builder, const std::string& prefix,
                                         const AttentionSpec& spec, int cache_layer, const Rope* rope);

}  // namespace coppice
