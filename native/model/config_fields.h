// The content of a config file, as a front end's JSON library parsed it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/json.h"

namespace coppice {

constexpr int kMaxConfigDepth = 32;  // that a front end hands over

// An object of a config file. Null counts as absent. Each complaint is an INVALID_MODEL that names the file
// and the field.
class ConfigFields {
 public:
  // `prefix` goes before a field's name in messages.
  ConfigFields(std::vector<JsonEntry> entries, std::string prefix)
      : entries_(std::move(entries)), prefix_(std::move(prefix)) {}

  const std::vector<JsonEntry>& entries() const { return entries_; }
  void set(const std::string& field, JsonValue value);
  void set_default(const std::string& field, const JsonValue& value);  // leaves a null as it is

  bool contains(std::string_view field) const;  // even as null
  bool has(std::string_view field) const { return !get(field).is_null(); }
  const JsonValue& get(std::string_view field) const;

  int count(std::string_view field, std::optional<int> fallback = {}) const;
  double positive(std::string_view field, std::optional<double> fallback = {}) const;
  bool flag(std::string_view field) const;                    // false when absent
  ConfigFields object(std::string_view field) const;          // empty when absent
  std::vector<JsonValue> list(std::string_view field) const;  // a lone value is a list of one

  // Refuses a field that is present with any other value.
  void allow_only(std::string_view field, const std::vector<JsonValue>& allowed) const;
  Error refusal(std::string_view field, const std::string& expected) const;

 private:
  std::vector<JsonEntry> entries_;
  std::string prefix_;
};

std::string show_alternatives(const std::vector<JsonValue>& values);

inline Error invalid_model(const std::string& where, const std::string& problem) {
  return {"INVALID_MODEL", where + ": " + problem};
}

}  // namespace coppice
