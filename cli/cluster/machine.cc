#include "cli/cluster/machine.h"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <string>

#include "core/base/limits.h"

namespace cr::cli {
namespace {

namespace fs = std::filesystem;

// A cluster has this many arcs by default, and a lane without an arc has no work.
constexpr std::uint64_t kThreadsMax = 64;
// Lanes divide the buffers that a memory limit allows, and each needs room for a few frames.
constexpr std::uint64_t kLimitBytesPerThread = 64 * kMiB;
// A server could do no work in a smaller share.
constexpr std::uint64_t kDefaultLimitMin = 64 * kMiB;

std::uint64_t CoresInAffinityMask() {
  std::array<cpu_set_t, 8> mask{};  // One set holds 1,024 cores, and a machine may have more.
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) return 1;
  return static_cast<std::uint64_t>(CPU_COUNT_S(sizeof(mask), mask.data()));
}

// Rounds up. Where there is no quota, version 2 has the word "max", and version 1 has -1.
std::uint64_t CoresInQuota(const fs::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return UINT64_MAX;
  return static_cast<std::uint64_t>((quota - 1) / period + 1);
}

// Where there is no limit, version 2 has the word "max", and version 1 has a number near 2^63.
std::uint64_t BytesInLimit(const fs::path& group) {
  std::uint64_t least = UINT64_MAX;
  // Beyond memory.high, the kernel slows a process to a crawl.
  for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    if (std::uint64_t bytes = 0; std::ifstream(group / file) >> bytes)
      least = std::min(least, bytes);
  }
  return least;
}

// Each line of /proc/self/cgroup is ID:CONTROLLERS:PATH, with no controllers under version 2. The
// limits of a group's ancestors bind too, and a container may see its own group as the root.
std::uint64_t LeastInCgroups(const std::string& controller,
                             std::uint64_t (*limit_of)(const fs::path&)) {
  std::uint64_t least = UINT64_MAX;
  std::ifstream lines("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    if (!controllers.empty() &&
        ("," + controllers + ",").find("," + controller + ",") == std::string::npos) {
      continue;
    }
    fs::path group = fs::path("/sys/fs/cgroup") / controllers;
    least = std::min(least, limit_of(group));
    for (const fs::path& name : fs::path(path).relative_path()) {
      group /= name;
      least = std::min(least, limit_of(group));
    }
  }
  return least;
}

}  // namespace

std::uint32_t DefaultThreads(std::uint32_t servers, std::uint64_t memory_limit) {
  const std::uint64_t cores = std::min(CoresInAffinityMask(), LeastInCgroups("cpu", CoresInQuota));
  std::uint64_t threads = cores / std::max(servers, 1U);
  if (memory_limit != 0) threads = std::min(threads, memory_limit / kLimitBytesPerThread);
  return static_cast<std::uint32_t>(std::clamp<std::uint64_t>(threads, 1, kThreadsMax));
}

MemoryLimit DefaultMemoryLimit(std::uint32_t processes) {
  const auto machine = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) *
                       static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  MemoryLimit limit{LeastInCgroups("memory", BytesInLimit), "the limit of its cgroup"};
  if (limit.bytes >= machine) limit = {machine / 4 * 3, "three quarters of the machine"};
  if (processes > 1) limit.source += fmt::format(", shared among {} servers", processes);
  limit.bytes = std::max(limit.bytes / std::max(processes, 1U), kDefaultLimitMin);
  return limit;
}

}  // namespace cr::cli
