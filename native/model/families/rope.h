#pragma once

#include <string>
#include <vector>

#include "model/config_fields.h"

namespace coppice::families {

// `rope_parameters`, or the older `rope_scaling`, of a model whose layers all share them.
ConfigFields rope_parameters(const ConfigFields& config);

// Those of one type of layer. `rope_scaling` is laid over those of "full_attention".
ConfigFields rope_parameters(const ConfigFields& config, const std::string& layer_type);

// [head_dim / 2] radians per position, scaled. `theta` counts if `rope` has no `rope_theta`.
std::vector<float> rope_frequencies(const ConfigFields& rope, const ConfigFields& config, double theta,
                                    int head_dim);

// Names the trained length at the top of the config, if it wins over another among the RoPE parameters.
std::vector<std::string> rope_overrides(const ConfigFields& config);

}  // namespace coppice::families
