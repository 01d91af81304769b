#pragma once

#include <cstdint>

namespace cr::cli {

// Returns the default of --threads for each of `servers` that share this process's cores: those of
// its affinity mask, within the CPU quota of its cgroup. A `memory_limit` of zero means none.
std::uint32_t DefaultThreads(std::uint32_t servers, std::uint64_t memory_limit = 0);

}  // namespace cr::cli
