#pragma once

#include "capi/fields.h"

namespace coppice::capi {

// The compiled form of a standard preset. `options` holds words of the form option=value.
Lines preset_lines(std::string_view name, std::string_view options);

}  // namespace coppice::capi
