#include "core/json.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace coppice {

JsonValue JsonValue::list(std::vector<JsonValue> items) {
  JsonValue value;
  value.type = Type::kList;
  value.items = std::move(items);
  return value;
}

JsonValue JsonValue::object(std::vector<JsonEntry> entries) {
  JsonValue value;
  value.type = Type::kObject;
  value.entries = std::move(entries);
  return value;
}

bool JsonValue::is_integer() const {
  return type == Type::kNumber && std::isfinite(number) && number == std::floor(number);
}

const JsonValue* JsonValue::find(std::string_view key) const {
  const auto found = std::ranges::find(entries.rbegin(), entries.rend(), key, &JsonEntry::key);
  return found == entries.rend() ? nullptr : &found->value;
}

bool JsonValue::operator==(const JsonValue& other) const = default;

std::string JsonValue::show() const {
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

}  // namespace coppice
