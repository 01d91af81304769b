#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/args/command_info.h"

// Options that are not typed come from CHAINRING_* variables, and failing that from a TOML file, as
// docs/reference.md describes.
//
// CLI11 2.1 can read both sources, but would change what users' settings mean. It lets the file
// override variables, cuts a quoted value at "#", gives no line in an error, and applies a section
// to one command only, with nothing inherited. Its variables are merged with the typed flags, so
// neither --flags-only nor the flags that must be typed could tell the two apart.
namespace cr::cli {

struct Invocation {
  std::vector<const CommandInfo*> path;      // From the root to the chosen command.
  std::map<std::string, std::string> typed;  // The last value of each flag, by its name.
};

// Calls the chosen command's setters, and returns the names of all flags that have been given in
// any way. Throws chainring::InvalidArgument for a bad value, or a setting in the file that no
// command has.
std::set<std::string> ApplySettings(const Invocation& invocation);

// Returns the names of the flags that no variable or file may set.
std::span<const std::string_view> TypedOnlyFlags();

}  // namespace cr::cli
