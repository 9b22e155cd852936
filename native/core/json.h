// Plain data, as a front end's language holds it. Numbers may be NaN or infinite.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace coppice {

struct JsonEntry;

struct JsonValue {
  enum class Type : uint8_t { kNull, kBool, kNumber, kString, kList, kObject };

  // Defined where JsonEntry is complete, which Clang requires.
  JsonValue();
  JsonValue(bool value);
  JsonValue(int value);
  JsonValue(double value);
  JsonValue(const char* value);
  JsonValue(std::string value);
  static JsonValue list(std::vector<JsonValue> items);
  static JsonValue object(std::vector<JsonEntry> entries);

  bool is_null() const { return type == Type::kNull; }
  bool is_integer() const;
  // Null unless this is an object with that key. Of a repeated key the last counts.
  const JsonValue* find(std::string_view key) const;
  bool operator==(const JsonValue& other) const;
  std::string show() const;  // short, for messages

  Type type = Type::kNull;
  double number = 0;  // 0 or 1 in a bool
  std::string text;
  std::vector<JsonValue> items;
  std::vector<JsonEntry> entries;  // in the order given
};

struct JsonEntry {
  std::string key;
  JsonValue value;
};

}  // namespace coppice
