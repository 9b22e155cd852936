#include "model/config_fields.h"

#include <algorithm>
#include <climits>
#include <cmath>

namespace coppice {

std::string show_alternatives(const std::vector<JsonValue>& values) {
  std::string shown;
  for (const JsonValue& value : values) shown += (shown.empty() ? "" : " or ") + value.show();
  return shown;
}

void ConfigFields::set(const std::string& field, JsonValue value) {
  std::erase_if(entries_, [&](const JsonEntry& entry) { return entry.key == field; });
  entries_.push_back({field, std::move(value)});
}

void ConfigFields::set_default(const std::string& field, const JsonValue& value) {
  if (!contains(field)) set(field, value);
}

bool ConfigFields::contains(std::string_view field) const {
  return std::ranges::find(entries_, field, &JsonEntry::key) != entries_.end();
}

const JsonValue& ConfigFields::get(std::string_view field) const {
  static const JsonValue absent;
  // Of a repeated key the last counts, as in Python.
  const auto found = std::ranges::find(entries_.rbegin(), entries_.rend(), field, &JsonEntry::key);
  return found == entries_.rend() ? absent : found->value;
}

int ConfigFields::count(std::string_view field, std::optional<int> fallback) const {
  const JsonValue& value = get(field);
  if (value.is_null() && fallback && *fallback > 0) return *fallback;
  if (value.is_integer() && value.number > 0 && value.number <= INT_MAX)
    return static_cast<int>(value.number);
  throw refusal(field, "a positive integer");
}

double ConfigFields::positive(std::string_view field, std::optional<double> fallback) const {
  const JsonValue& value = get(field);
  if (value.is_null() && fallback) return *fallback;
  if (value.type == JsonValue::Type::kNumber && std::isfinite(value.number) && value.number > 0)
    return value.number;
  throw refusal(field, "a positive number");
}

bool ConfigFields::flag(std::string_view field) const {
  const JsonValue& value = get(field);
  if (value.is_null() || value.type == JsonValue::Type::kBool) return value.number != 0;
  throw refusal(field, "true or false");
}

ConfigFields ConfigFields::object(std::string_view field) const {
  const JsonValue& value = get(field);
  if (!value.is_null() && value.type != JsonValue::Type::kObject) throw refusal(field, "an object");
  return {value.entries, prefix_ + std::string(field) + "."};
}

std::vector<JsonValue> ConfigFields::list(std::string_view field) const {
  const JsonValue& value = get(field);
  if (value.is_null() || value.type == JsonValue::Type::kList) return value.items;
  return {value};
}

void ConfigFields::allow_only(std::string_view field, const std::vector<JsonValue>& allowed) const {
  if (has(field) && std::ranges::find(allowed, get(field)) == allowed.end())
    throw refusal(field, show_alternatives(allowed));
}

Error ConfigFields::refusal(std::string_view field, const std::string& expected) const {
  const std::string got = contains(field) ? get(field).show() : "nothing";
  return invalid_model(prefix_ + std::string(field), "expected " + expected + ", got " + got);
}

}  // namespace coppice
