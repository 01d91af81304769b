#include "cli/cluster/cores.h"

#include <sched.h>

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

// Each line of /proc/self/cgroup is ID:CONTROLLERS:PATH, with no controllers under version 2. The
// quotas of a group's ancestors bind too, and a container may see its own group as the root.
std::uint64_t CoresInCgroups() {
  std::uint64_t cores = UINT64_MAX;
  std::ifstream lines("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    fs::path group = fs::path("/sys/fs/cgroup") / controllers;
    cores = std::min(cores, CoresInQuota(group));
    for (const fs::path& name : fs::path(path).relative_path()) {
      group /= name;
      cores = std::min(cores, CoresInQuota(group));
    }
  }
  return cores;
}

}  // namespace

std::uint32_t DefaultThreads(std::uint32_t servers, std::uint64_t memory_limit) {
  std::uint64_t threads = std::min(CoresInAffinityMask(), CoresInCgroups()) / std::max(servers, 1U);
  if (memory_limit != 0) threads = std::min(threads, memory_limit / kLimitBytesPerThread);
  return static_cast<std::uint32_t>(std::clamp<std::uint64_t>(threads, 1, kThreadsMax));
}

}  // namespace cr::cli
