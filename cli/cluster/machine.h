#pragma once

#include <cstdint>
#include <string>

// A server's share of the cores and the memory that this process may use.
namespace cr::cli {

// Returns the default of --threads for each of `servers` that share this process's cores: those of
// its affinity mask, within the CPU quota of its cgroup. A `memory_limit` of zero means none.
std::uint32_t DefaultThreads(std::uint32_t servers, std::uint64_t memory_limit);

struct MemoryLimit {
  std::uint64_t bytes = 0;  // Zero means none.
  std::string source;       // For the log.
};

// Returns the default of --memory-limit for each of `processes` that share this process's memory:
// the limit of its cgroup, or else three quarters of the machine.
MemoryLimit DefaultMemoryLimit(std::uint32_t processes);

}  // namespace cr::cli
