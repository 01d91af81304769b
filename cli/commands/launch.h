#pragma once

#include <exception>
#include <string>
#include <vector>

#include "cli/commands/commands.h"

namespace cr::cli {

struct LaunchFlags {
  std::vector<std::string> command;
  std::string dir;
  chainring::Seconds start_timeout{600};
  chainring::Seconds timeout{30};
};

// The program is to end as the command that it ran did, which has said why.
struct CommandFailed : std::exception {
  explicit CommandFailed(int status) : exit_status(status) {}
  int exit_status;
};

// Plays the role that the DMLC_* variables give this process; docs/frameworks.md. It fills in
// the folders and addresses of `manager` and `server`.
void RunLaunch(const LaunchFlags& flags, const ManagerFlags& manager, const ServerFlags& server);

}  // namespace cr::cli
