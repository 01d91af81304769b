#include "cli/cluster/ranks.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <array>
#include <string>

#include "cli/output/errors.h"
#include "core/base/limits.h"
#include "worker/backup/formats/file.h"

namespace cr::cli {
namespace {

// The names of a launcher's variables. A launcher that lacks one has an empty name for it.
struct RankVariables {
  const char* sign;  // Only this launcher sets it.
  const char* rank;
  const char* size;
  const char* size_here;
  const char* machines;
  const char* host_list;
  std::array<const char*, 2> identity;  // These tell jobs on one machine apart.
};

// The innermost comes first: srun may start either of the others, whose ranks inherit its
// variables.
constexpr std::array<RankVariables, 3> kRankVariables{{
    {"TORCHELASTIC_RUN_ID",
     "RANK",
     "WORLD_SIZE",
     "LOCAL_WORLD_SIZE",
     "GROUP_WORLD_SIZE",
     "",
     {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    {"OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     "",
     "",
     {"PMIX_NAMESPACE", ""}},
    {"SLURM_STEP_NUM_TASKS",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "",
     "SLURM_STEP_NUM_NODES",
     "SLURM_STEP_NODELIST",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
}};

// These ports lie below those that the kernel hands out.
constexpr std::uint32_t kFirstJobPort = 20000;
constexpr std::uint32_t kJobPorts = 10000;
constexpr std::uint32_t kRankedServersMin = 3;

std::uint32_t NumberOfVariable(const char* name, std::uint32_t least, std::uint32_t most) {
  const std::string value = Variable(name);
  std::uint32_t number = 0;
  if (absl::SimpleAtoi(value, &number) && number >= least && number <= most) return number;
  throw BadUsage("{}: expected a whole number from {} to {}, not '{}'", name, least, most, value);
}

std::uint32_t DivideUp(std::uint64_t dividend, std::uint32_t divisor) {
  return static_cast<std::uint32_t>((dividend + divisor - 1) / divisor);
}

// Slurm abbreviates its lists: the first host of "rack[2-3]n[07,09],login" is "rack2n07".
std::string FirstSlurmHost(std::string_view list) {
  std::string host;
  bool in_brackets = false;
  bool skipping = false;
  for (const char c : list) {
    if (c == '[' || c == ']') {
      in_brackets = c == '[';
      skipping = false;
    } else if (in_brackets && (c == '-' || c == ',')) {
      skipping = true;
    } else if (c == ',') {
      break;
    } else if (!skipping) {
      host += c;
    }
  }
  return host;
}

std::string HostOfRankZero(const RankVariables& names, bool one_machine) {
  std::string host = Variable("DMLC_PS_ROOT_URI");
  if (host.empty() && one_machine) return "127.0.0.1";
  if (host.empty()) host = FirstSlurmHost(Variable(names.host_list));
  if (host.empty()) host = Variable("MASTER_ADDR");
  if (host.empty()) {
    throw BadUsage("this job has several machines, so set MASTER_ADDR to the host of rank 0");
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (transport::ParseAddress(transport::HostPort{host, 1}.ToString()).ok()) return host;
  throw BadUsage("the host of rank 0 must be a host name or an address, not '{}'", host);
}

std::uint16_t PortOfJob(const RankVariables& names) {
  if (!Variable("DMLC_PS_ROOT_PORT").empty()) {
    return static_cast<std::uint16_t>(NumberOfVariable("DMLC_PS_ROOT_PORT", 1, UINT16_MAX));
  }
  const std::string identity = Variable(names.identity[0]) + "\n" + Variable(names.identity[1]);
  return static_cast<std::uint16_t>(kFirstJobPort +
                                    backup::Checksum::Of(backup::BytesOf(identity)) % kJobPorts);
}

}  // namespace

std::optional<RankedJob> RankedJob::FromEnvironment(std::optional<std::uint32_t> servers) {
  const auto* const names = std::ranges::find_if(
      kRankVariables, [](const RankVariables& each) { return !Variable(each.sign).empty(); });
  if (!Variable("DMLC_ROLE").empty() || names == kRankVariables.end()) return std::nullopt;

  const std::uint32_t size = NumberOfVariable(names->size, 1, kSessionsMax - 1);
  const std::uint32_t machines =
      *names->machines == '\0' ? 1 : NumberOfVariable(names->machines, 1, size);
  const std::uint32_t size_here = *names->size_here == '\0'
                                      ? DivideUp(size, machines)
                                      : NumberOfVariable(names->size_here, 1, size);
  RankedJob ranked{.rank = NumberOfVariable(names->rank, 0, size - 1)};
  ranked.job.workers = size;
  ranked.job.servers = servers.value_or(std::clamp(kRankedServersMin, machines, size));
  if (ranked.job.servers > size) {
    throw BadUsage("--servers {} is more than the job has ranks ({}); a rank runs at most one",
                   ranked.job.servers, size);
  }
  ranked.job.scheduler = {HostOfRankZero(*names, size_here == size), PortOfJob(*names)};
  ranked.servers_here = DivideUp(std::uint64_t{ranked.job.servers} * size_here, size);
  return ranked;
}

// Server i goes to rank ceil(i * workers / servers).
bool RankedJob::HasServer() const {
  return std::uint64_t{rank} * job.servers % job.workers < job.servers;
}

DmlcJob RankedJob::As(DmlcJob::Role role) const {
  DmlcJob part = job;
  part.role = role;
  return part;
}

}  // namespace cr::cli
