#pragma once

#include <functional>
#include <list>
#include <string>
#include <string_view>
#include <vector>

// The tree of commands as plain values. A Parser builds this tree beside CLI11's own, for settings,
// shell completion and the reference page to read.
namespace cr::cli {

struct FlagInfo {
  std::string name;  // The name has no leading dashes.
  std::string value_name;
  std::string help;
  std::string heading;  // --help lists the flag under this heading.
  std::function<void(const std::string&)> set;
  bool required = false;
  bool repeats = false;
  bool is_switch = false;  // The `set` of a switch ignores its argument.

  bool takes_path() const { return value_name.starts_with("FILE") || value_name == "DIR"; }
};

struct CommandInfo {
  std::string name;
  std::string description;
  std::string example;
  std::vector<FlagInfo> arguments;  // These are positional, and cannot be settings.
  std::vector<FlagInfo> flags;
  std::list<CommandInfo> commands;
  bool client = false;
  std::function<void(std::vector<std::string>)> rest;
  std::function<void()> chosen;

  const CommandInfo* Subcommand(std::string_view wanted) const {
    for (const CommandInfo& command : commands) {
      if (command.name == wanted) return &command;
    }
    return nullptr;
  }
};

}  // namespace cr::cli
