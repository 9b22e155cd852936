#include "core/check.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <sstream>

#include "core/error.h"

namespace coppice {

void refuse(std::string_view name, std::string_view expected, std::string_view received) {
  std::string message(name);
  message.append(": expected ").append(expected).append(", got ").append(received.substr(0, 80));
  throw Error("INVALID_ARGUMENT", message);
}

std::string show(double number) {
  char text[32];
  std::snprintf(text, sizeof text, "%.10g", number);
  return text;
}

std::string element(std::string_view name, size_t index) {
  return std::string(name).append("[").append(std::to_string(index)).append("]");
}

void require_within(std::string_view name, double value, double min, double max) {
  if (value >= min && value <= max) return;
  if (min <= -FLT_MAX) refuse(name, "a finite number", show(value));
  if (max >= FLT_MAX) refuse(name, "a finite number of at least " + show(min), show(value));
  refuse(name, "a number from " + show(min) + " to " + show(max), show(value));
}

std::optional<double> parse_number(std::string_view text) {
  std::istringstream stream{std::string(text)};
  stream.imbue(std::locale::classic());
  double value = 0;
  if (stream >> value && stream.eof() && std::isfinite(value)) return value;
  return std::nullopt;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> words;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) words.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

std::pair<std::string_view, std::string_view> cut(std::string_view text, char separator) {
  const size_t at = text.find(separator);
  if (at == std::string_view::npos) return {text, {}};
  return {text.substr(0, at), text.substr(at + 1)};
}

}  // namespace coppice
