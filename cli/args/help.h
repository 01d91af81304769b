#pragma once

#include <string>

#include "cli/args/command_info.h"

namespace cr::cli {

inline constexpr char kOptionsHeading[] = "Options";

// What --help prints for the command that is typed as `path`. CLI11 could lay it out, but each of
// its releases does so differently.
std::string HelpOf(const CommandInfo& command, const std::string& path,
                   const std::string& description, const std::string& footer);

}  // namespace cr::cli
