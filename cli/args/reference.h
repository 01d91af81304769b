#pragma once

#include <string>

#include "cli/args/command_info.h"

namespace cr::cli {

// Returns docs/reference.md: every command, flag and setting, from the definitions behind --help.
std::string ReferencePage(const CommandInfo& root);

}  // namespace cr::cli
