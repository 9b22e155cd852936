#include "capi/fields.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "capi/arguments.h"

namespace coppice::capi {

Words split(std::string_view text, std::string_view separators) {
  Words words;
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

bool contains(const Words& words, std::string_view word) {
  return std::ranges::find(words, word) != words.end();
}

std::optional<double> parse_number(std::string_view text) {
  std::istringstream stream{std::string(text)};
  stream.imbue(std::locale::classic());
  double value = 0;
  if (stream >> value && stream.eof() && std::isfinite(value)) return value;
  return std::nullopt;
}

Fields Fields::operator[](std::string_view key) const { return Fields(*lines_, path(key) + "."); }

std::vector<Fields> Fields::list(std::string_view key) const {
  std::vector<Fields> items;
  for (;;) {
    Fields item = (*this)[key][std::to_string(items.size())];
    const auto next = lines_->lower_bound(item.prefix_);
    if (next == lines_->end() || !next->first.starts_with(item.prefix_)) return items;
    items.push_back(std::move(item));
  }
}

bool Fields::has(std::string_view key) const { return lines_->contains(path(key)); }

const std::string& Fields::text(std::string_view key) const {
  const auto line = lines_->find(path(key));
  if (line == lines_->end()) refuse("objective", "a line for " + path(key), "none");
  return line->second;
}

double Fields::number(std::string_view key, double min) const {
  const std::optional<double> value = parse_number(text(key));
  if (!value) refuse(path(key), "a finite number", text(key));
  require_within(path(key), *value, min, DBL_MAX);
  return *value;
}

double Fields::number(std::string_view key) const { return number(key, -DBL_MAX); }

double Fields::limit(std::string_view key) const {
  return text(key) == "Infinity" ? INFINITY : number(key, 0);
}

int Fields::index(std::string_view key, int last) const {
  const double value = number(key, 0);
  if (value > last || value != std::floor(value))
    refuse(path(key), "an integer up to " + show(last), text(key));
  return static_cast<int>(value);
}

}  // namespace coppice::capi
