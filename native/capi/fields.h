// The text of a compiled objective: on each line a path and its value. lib/kernels/loss/portable.ts writes
// it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::capi {

using Words = std::vector<std::string_view>;

// Leaves out empty pieces.
Words split(std::string_view text, std::string_view separators = " \t\r\n");
// What comes before and after the first `separator`.
std::pair<std::string_view, std::string_view> cut(std::string_view text, char separator);
bool contains(const Words& words, std::string_view word);
// A finite one, whatever the locale.
std::optional<double> parse_number(std::string_view text);

using Lines = std::map<std::string, std::string, std::less<>>;

// The lines under one path. A getter throws if its line is missing, or holds something else.
class Fields {
 public:
  explicit Fields(const Lines& lines, std::string prefix = "") : lines_(&lines), prefix_(std::move(prefix)) {}

  Fields operator[](std::string_view key) const;
  std::vector<Fields> list(std::string_view key) const;  // key.0, key.1, ...

  bool has(std::string_view key) const;
  const std::string& text(std::string_view key) const;
  double number(std::string_view key, double min) const;
  double number(std::string_view key) const;
  double limit(std::string_view key) const;  // from 0 to Infinity
  bool flag(std::string_view key) const { return index(key, 1) == 1; }

  template <class Enum>
  Enum choice(std::string_view key, Enum last) const {
    return static_cast<Enum>(index(key, static_cast<int>(last)));
  }

 private:
  int index(std::string_view key, int last) const;
  std::string path(std::string_view key) const { return std::string(prefix_).append(key); }

  const Lines* lines_;
  std::string prefix_;
};

}  // namespace coppice::capi
