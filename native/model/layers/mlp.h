#pragma once

#include <memory>

#include "model/layers/builder.h"
#include "model/layers/sublayer.h"

namespace coppice {

// `prefix` is like "layers.3.".
std::unique_ptr<Sublayer> make_mlp(const LayerBuilder& builder, const std::string& prefix,
                                   const MlpSpec& spec);

}  // namespace coppice
