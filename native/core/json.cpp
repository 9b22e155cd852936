#include "core/json.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

namespace coppice {

JsonValue::JsonValue() = default;
JsonValue::JsonValue(bool value) : type(Type::kBool), number(value) {}
JsonValue::JsonValue(int value) : type(Type::kNumber), number(value) {}
JsonValue::JsonValue(double value) : type(Type::kNumber), number(value) {}
JsonValue::JsonValue(const char* value) : type(Type::kString), text(value) {}
JsonValue::JsonValue(std::string value) : type(Type::kString), text(std::move(value)) {}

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

// Recursive: front ends bound the depth.
bool JsonValue::operator==(const JsonValue& other) const {
  bool same = type == other.type && number == other.number && text == other.text &&
              items.size() == other.items.size() && entries.size() == other.entries.size();
  for (size_t i = 0; same && i < items.size(); ++i) same = items[i] == other.items[i];
  for (size_t i = 0; same && i < entries.size(); ++i) {
    same = entries[i].key == other.entries[i].key && entries[i].value == other.entries[i].value;
  }
  return same;
}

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
