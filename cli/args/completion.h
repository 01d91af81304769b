#pragma once

#include <string>

#include "cli/args/command_info.h"

namespace cr::cli {

// For bash or zsh; any other shell is bad usage. The script may be sourced, or installed as
// bash-completion's `chainring` or as zsh's `_chainring`.
std::string CompletionScript(const CommandInfo& root, const std::string& shell);

}  // namespace cr::cli
