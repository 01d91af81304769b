#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "cli/cluster/flags.h"

namespace cr::cli {

// A server in a child process, which is started again when it ends. It logs to this process's
// standard error. One thread must make all calls, and the server is killed if that thread dies.
// Throws as commands do.
class SupervisedServer {
 public:
  explicit SupervisedServer(const ServerFlags& flags);
  SupervisedServer(const SupervisedServer&) = delete;
  SupervisedServer& operator=(const SupervisedServer&) = delete;
  ~SupervisedServer() { Stop(); }

  // Call this often. A server that exits with an error before the job has started is taken to be
  // set up wrongly, and is not started again: its exit status is returned.
  std::optional<int> KeepRunning(bool job_started);
  // Returns its exit status, which is zero unless it has reported a failure to stop.
  int Stop();

 private:
  using Clock = std::chrono::steady_clock;

  void Start();

  std::vector<std::string> arguments_;
  pid_t pid_ = -1;  // Or -1 while it is not running.
  Clock::time_point started_at_;
  Clock::time_point restart_at_;
  Clock::duration pause_{};
};

}  // namespace cr::cli
