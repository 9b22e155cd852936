// The content of a config file, as a front end's JSON library parsed it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/error.h"

namespace coppice {

struct ConfigEntry;

struct ConfigValue {
  enum class Type : uint8_t { kNull, kBool, kNumber, kString, kList, kObject };
  static constexpr int kMaxDepth = 32;  // that a front end hands over

  ConfigValue() = default;
  ConfigValue(bool value) : type(Type::kBool), number(value) {}
  ConfigValue(int value) : type(Type::kNumber), number(value) {}
  ConfigValue(double value) : type(Type::kNumber), number(value) {}
  ConfigValue(const char* value) : type(Type::kString), text(value) {}
  ConfigValue(std::string value) : type(Type::kString), text(std::move(value)) {}
  static ConfigValue list(std::vector<ConfigValue> items);
  static ConfigValue object(std::vector<ConfigEntry> entries);

  bool is_null() const { return type == Type::kNull; }
  bool is_integer() const;
  bool operator==(const ConfigValue& other) const;
  std::string show() const;  // short, for messages

  Type type = Type::kNull;
  double number = 0;  // 0 or 1 in a bool
  std::string text;
  std::vector<ConfigValue> items;
  std::vector<ConfigEntry> entries;  // in the file's order
};

struct ConfigEntry {
  std::string key;
  ConfigValue value;

  bool operator==(const ConfigEntry&) const = default;
};

// An object of a config file. Null counts as absent. Each complaint is an INVALID_MODEL that names the file
// and the field.
class ConfigFields {
 public:
  // `prefix` goes before a field's name in messages.
  ConfigFields(std::vector<ConfigEntry> entries, std::string prefix)
      : entries_(std::move(entries)), prefix_(std::move(prefix)) {}

  const std::vector<ConfigEntry>& entries() const { return entries_; }
  void set(const std::string& field, ConfigValue value);
  void set_default(const std::string& field, const ConfigValue& value);  // leaves a null as it is

  bool contains(std::string_view field) const;  // even as null
  bool has(std::string_view field) const { return !get(field).is_null(); }
  const ConfigValue& get(std::string_view field) const;

  int count(std::string_view field, std::optional<int> fallback = {}) const;
  double positive(std::string_view field, std::optional<double> fallback = {}) const;
  bool flag(std::string_view field) const;                      // false when absent
  ConfigFields object(std::string_view field) const;            // empty when absent
  std::vector<ConfigValue> list(std::string_view field) const;  // a lone value is a list of one

  // Refuses a field that is present with any other value.
  void allow_only(std::string_view field, const std::vector<ConfigValue>& allowed) const;
  Error refusal(std::string_view field, const std::string& expected) const;

 private:
  std::vector<ConfigEntry> entries_;
  std::string prefix_;
};

std::string show_alternatives(const std::vector<ConfigValue>& values);

inline Error invalid_model(const std::string& where, const std::string& problem) {
  return {"INVALID_MODEL", where + ": " + problem};
}

}  // namespace coppice
