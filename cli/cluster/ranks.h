#pragma once

#include <cstdint>
#include <optional>

#include "cli/cluster/dmlc.h"

namespace cr::cli {

// One process of a job under torchrun, mpirun or srun, which number their processes and give them
// no roles. Every rank is a worker, rank 0 is also the scheduler, and some ranks are also servers.
struct RankedJob {
  // Returns nothing if DMLC_ROLE is set, or if none of those launchers started this process.
  // Throws as commands do.
  static std::optional<RankedJob> FromEnvironment(std::optional<std::uint32_t> servers);

  // The servers are spread evenly over the ranks, and so over machines that are filled in order.
  bool HasServer() const;
  DmlcJob As(DmlcJob::Role role) const;

  DmlcJob job;
  std::uint32_t rank = 0;
  std::uint32_t servers_here = 1;  // The most that this machine may have.
};

}  // namespace cr::cli
