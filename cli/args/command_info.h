#pragma once

#include <functional>
#include <list>
#include <string>
#include <string_view>
#include <vector>

// The tree of commands as plain values, which a Parser builds up beside CLI11's.
namespace cr::cli {

struct FlagInfo {
  std::string name;  // Without its dashes.
  std::string value_name;
  std::function<void(const std::string&)> set;
  bool required = false;
  bool repeats = false;
  bool is_switch = false;  // Then `set` switches it on, whatever it is given.

  bool takes_path() const { return value_name.starts_with("FILE") || value_name == "DIR"; }
};

struct CommandInfo {
  std::string name;
  std::vector<FlagInfo> flags;  // Not the positional arguments.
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
