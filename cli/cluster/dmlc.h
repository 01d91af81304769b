#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "transport/stream/address.h"

namespace cr::cli {

// What ps-lite's launchers tell each process of a job. These throw as commands do.
struct DmlcJob {
  enum class Role { kScheduler, kServer, kWorker };

  static DmlcJob FromEnvironment();

  // Where others reach this machine: DMLC_NODE_HOST, else the address of DMLC_INTERFACE.
  static std::optional<std::string> NamedHost();
  // Failing those, the address from which it reaches the scheduler.
  std::string HostTowardsScheduler() const;
  // What to bind in order to be reached at `address`.
  std::string ListenAddress(const transport::HostPort& address) const;
  // Whether its name is known and its port is open. Takes up to a second for each address.
  bool SchedulerListens() const;

  Role role = Role::kWorker;
  transport::HostPort scheduler;
  std::uint32_t servers = 0;
  std::uint32_t workers = 0;
};

// Empty if it is not set.
std::string Variable(const char* name);

}  // namespace cr::cli
