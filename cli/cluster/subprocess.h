#pragma once

#include <string>
#include <vector>

namespace cr::cli {

// Runs a command, found through PATH, with this process's streams and environment, over which go
// `variables` ("NAME=VALUE"). Stop signals are passed on to it, so CatchStopSignals first, and it
// is killed if the calling thread dies. Returns its exit status, as a shell would give it.
int RunSubprocess(std::vector<std::string> command, std::vector<std::string> variables);

}  // namespace cr::cli
