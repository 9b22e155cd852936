#include "model/config_fields.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdio>

namespace coppice {

ConfigValue ConfigValue::list(std::vector<ConfigValue> items) {
  ConfigValue value;
  value.type = Type::kList;
  value.items = std::move(items);
  return value;
}

ConfigValue ConfigValue::object(std::vector<ConfigEntry> entries) {
  ConfigValue value;
  value.type = Type::kObject;
  value.entries = std::move(entries);
  return value;
}

bool ConfigValue::is_integer() const {
  return type == Type::kNumber && std::isfinite(number) && number == std::floor(number);
}

bool ConfigValue::operator==(const ConfigValue& other) const = default;

std::string ConfigValue::show() const {
  constexpr size_t kShownItems = 4;
  constexpr size_t kShownBytes = 60;
  if (type == Type::kNull) return "null";
  if (type == Type::kBool) return number != 0 ? "true" : "false";
  if (type == Type::kString) return "'" + text.substr(0, kShownBytes) + "'";
  if (type == Type::kNumber) {
    char digits[32];
    std::snprintf(digits, sizeof digits, is_integer() ? "%.15g" : "%.7g", number);
    return digits;
  }
  const bool is_list = type == Type::kList;
  const size_t size = is_list ? items.size() : entries.size();
  std::string shown = is_list ? "[" : "{";
  for (size_t i = 0; i < std::min(size, kShownItems); ++i) {
    if (i > 0) shown += ", ";
    shown +=
        is_list ? items[i].show() : entries[i].key.substr(0, kShownBytes) + ": " + entries[i].value.show();
  }
  if (size > kShownItems) shown += ", ...";
  return shown + (is_list ? "]" : "}");
}

std::string show_alternatives(const std::vector<ConfigValue>& values) {
  std::string shown;
  for (const ConfigValue& value : values) shown += (shown.empty() ? "" : " or ") + value.show();
  return shown;
}

void ConfigFields::set(const std::string& field, ConfigValue value) {
  std::erase_if(entries_, [&](const ConfigEntry& entry) { return entry.key == field; });
  entries_.push_back({field, std::move(value)});
}

void ConfigFields::set_default(const std::string& field, const ConfigValue& value) {
  if (!contains(field)) set(field, value);
}

bool ConfigFields::contains(std::string_view field) const {
  return std::ranges::find(entries_, field, &ConfigEntry::key) != entries_.end();
}

const ConfigValue& ConfigFields::get(std::string_view field) const {
  static const ConfigValue absent;
  // Of a repeated key the last counts, as in Python.
  const auto found = std::ranges::find(entries_.rbegin(), entries_.rend(), field, &ConfigEntry::key);
  return found == entries_.rend() ? absent : found->value;
}

int ConfigFields::count(std::string_view field, std::optional<int> fallback) const {
  const ConfigValue& value = get(field);
  if (value.is_null() && fallback > 0) return *fallback;
  if (value.is_integer() && value.number > 0 && value.number <= INT_MAX)
    return static_cast<int>(value.number);
  throw refusal(field, "a positive integer");
}

double ConfigFields::positive(std::string_view field, std::optional<double> fallback) const {
  const ConfigValue& value = get(field);
  if (value.is_null() && fallback) return *fallback;
  if (value.type == ConfigValue::Type::kNumber && std::isfinite(value.number) && value.number > 0)
    return value.number;
  throw refusal(field, "a positive number");
}

bool ConfigFields::flag(std::string_view field) const {
  const ConfigValue& value = get(field);
  if (value.is_null() || value.type == ConfigValue::Type::kBool) return value.number != 0;
  throw refusal(field, "true or false");
}

ConfigFields ConfigFields::object(std::string_view field) const {
  const ConfigValue& value = get(field);
  if (!value.is_null() && value.type != ConfigValue::Type::kObject) throw refusal(field, "an object");
  return {value.entries, prefix_ + std::string(field) + "."};
}

std::vector<ConfigValue> ConfigFields::list(std::string_view field) const {
  const ConfigValue& value = get(field);
  if (value.is_null() || value.type == ConfigValue::Type::kList) return value.items;
  return {value};
}

void ConfigFields::allow_only(std::string_view field, const std::vector<ConfigValue>& allowed) const {
  if (has(field) && std::ranges::find(allowed, get(field)) == allowed.end())
    throw refusal(field, show_alternatives(allowed));
}

Error ConfigFields::refusal(std::string_view field, const std::string& expected) const {
  const std::string got = contains(field) ? get(field).show() : "nothing";
  return invalid_model(prefix_ + std::string(field), "expected " + expected + ", got " + got);
}

}  // namespace coppice
