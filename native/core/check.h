// Reading arguments, and complaints about them in the form "name: expected X, got Y".
#pragma once

#include <cfloat>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice {

// Throws INVALID_ARGUMENT.
[[noreturn]] void refuse(std::string_view name, std::string_view expected, std::string_view received);
// Refuses NaN too.
void require_within(std::string_view name, double value, double min, double max = FLT_MAX);

std::string show(double number);
std::string element(std::string_view name, size_t index);  // "name[index]"

// A finite one, whatever the locale.
std::optional<double> parse_number(std::string_view text);
// Leaves out empty pieces.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
// What comes before and after the first `separator`.
std::pair<std::string_view, std::string_view> cut(std::string_view text, char separator);

}  // namespace coppice
