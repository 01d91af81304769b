#pragma once

#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "cli/cluster/ranks.h"
#include "cli/commands/commands.h"

namespace cr::cli {

struct LaunchFlags {
  std::vector<std::string> command;
  std::string dir;
  std::optional<RankedJob> ranked;  // If empty, the DMLC_* variables describe the job.
  chainring::Seconds start_timeout{600};
  chainring::Seconds timeout{30};
};

// The program is to end as the command that it ran did, which has said why.
struct CommandFailed : std::exception {
  explicit CommandFailed(int status) : exit_status(status) {}
  int exit_status;
};

// Plays the roles that its launcher's variables give this process; docs/frameworks.md. It fills in
// the folders and addresses of `manager` and `server`.
void RunLaunch(const LaunchFlags& flags, const ManagerFlags& manager, const ServerFlags& server);

}  // namespace cr::cli
