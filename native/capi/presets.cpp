// The presets are defined in lib/objectives alone. A table that is generated from them has these lines:
//
//   option NAME CHOICE...      A choice is a word, or a range of numbers such as >=1.
//   when NAME:CHOICE,... ...   What follows applies if each option has one of these choices, or, with none
//                              listed, is not set.
//   refuse MESSAGE             These options do not go together.
//   PATH VALUE                 A line of the objective, in place of any earlier one. $NAME is an option's
//   number.
#include "capi/presets.h"

#include <algorithm>
#include <cmath>

#include "capi/arguments.h"

namespace coppice::capi {
namespace {

constexpr std::string_view kTable =
#include "capi/preset_table.inc"
    ;

bool allows(std::string_view choice, std::string_view value) {
  const size_t relation_size = choice.find_first_not_of("<=>");
  if (relation_size == 0) return choice == value;
  const double number = parse_number(value).value_or(NAN);
  const double bound = parse_number(choice.substr(relation_size)).value_or(NAN);
  const char relation = number < bound ? '<' : number > bound ? '>' : number == bound ? '=' : '?';
  return choice.substr(0, relation_size).find(relation) != std::string_view::npos;
}

class Settings {
 public:
  Settings(const Words& table, std::string_view name, std::string_view options) : table_(table) {
    set("name", name);
    for (const std::string_view setting : split(options)) {
      const auto [option, value] = cut(setting, '=');
      set(option, value);
    }
  }

  bool meet(std::string_view conditions) const {
    return std::ranges::all_of(split(conditions), [&](std::string_view condition) {
      const auto [option, choices] = cut(condition, ':');
      const auto found = choices_.find(option);
      return found == choices_.end() ? choices.empty() : contains(split(choices, ","), found->second);
    });
  }

  std::string fill(std::string_view text) const {
    std::string filled(text);
    for (const auto& [option, value] : values_) {
      const std::string mark = "$" + option;
      for (size_t at = filled.find(mark); at != std::string::npos; at = filled.find(mark)) {
        filled.replace(at, mark.size(), value);
      }
    }
    return filled;
  }

 private:
  void set(std::string_view option, std::string_view value) {
    if (values_.contains(option)) refuse(option, "one value", "two");
    std::string known;
    for (const std::string_view line : table_) {
      if (!line.starts_with("option ")) break;
      const auto [name, choices] = cut(cut(line, ' ').second, ' ');
      if (name != "name") known.append(" ").append(name);
      if (name != option) continue;
      for (const std::string_view choice : split(choices)) {
        if (!allows(choice, value)) continue;
        choices_[std::string(option)] = choice;
        values_[std::string(option)] = value;
        return;
      }
      const std::string_view kind =
          choices.find_first_of("<=>") == 0 ? "a number that is one of " : "one of ";
      refuse(option, std::string(kind).append(choices) + (name == "name" ? kOthers : ""), value);
    }
    refuse("options", "one of" + known + kOthers, option);
  }

  static constexpr const char* kOthers = " (`coppice objective` compiles any other)";

  const Words& table_;
  Lines choices_;
  Lines values_;
};

}  // namespace

Lines preset_lines(std::string_view name, std::string_view options) {
  const Words table = split(kTable, "\n");
  const Settings settings(table, name, options);
  Lines lines;
  bool applies = false;
  for (const std::string_view line : table) {
    const auto [key, value] = cut(line, ' ');
    if (key == "when") {
      applies = settings.meet(value);
    } else if (applies) {
      if (key == "refuse") throw Error("INVALID_ARGUMENT", std::string(value));
      lines[std::string(key)] = settings.fill(value);
    }
  }
  return lines;
}

}  // namespace coppice::capi
