#include "core/map/cluster_map.h"

#include <algorithm>

#include "core/base/limits.h"

namespace cr {
namespace {

template <typename Id, typename Info>
const Info* FindIn(const std::map<Id, Info>& records, Id id) {
  const auto found = records.find(id);
  return found == records.end() ? nullptr : &found->second;
}

}  // namespace

Status Check(const Settings& settings) {
  constexpr Code kBad = Code::kInvalidArgument;
  constexpr Duration kYear = std::chrono::hours(24 * 365);
  if (!std::has_single_bit(settings.arcs) || settings.arcs > kArcsMax) {
    return Fail(kBad, "--arcs must be a power of two up to {}, not {}", kArcsMax, settings.arcs);
  }
  if (settings.replicas == 0 || settings.replicas > kReplicasMax) {
    return Fail(kBad, "--replicas must be from 1 to {}, not {}", kReplicasMax, settings.replicas);
  }
  if (settings.min_copies == 0 || settings.min_copies > settings.replicas) {
    return Fail(kBad, "--min-copies must be from 1 to --replicas ({}), not {}", settings.replicas,
                settings.min_copies);
  }
  if (settings.durability > Durability::kFsync) return Fail(kBad, "--durability is unknown");
  if (settings.flush_interval <= Duration{} || settings.flush_interval > kYear) {
    return Fail(kBad, "--flush-seconds must be above 0 and at most a year");
  }
  if (settings.failure_timeout < 3 * kPingInterval || settings.failure_timeout > kYear) {
    return Fail(kBad, "--failure-timeout must be at least 0.3 seconds and at most a year");
  }
  if (settings.copy_bytes_per_second == 0) return Fail(kBad, "--copy-rate must be above 0");
  return Ok();
}

const Member* Chain::Find(ServerId server) const {
  for (const Member& member : members) {
    if (member.server == server) return &member;
  }
  return nullptr;
}

std::uint32_t Chain::InSyncCount() const {
  std::uint32_t count = 0;
  for (const Member& member : members) count += member.in_sync ? 1 : 0;
  return count;
}

const PastRevival* Chain::RevivalLacking(Position committed) const {
  for (const PastRevival& revival : revivals) {
    if (!revival.WentWithout(committed)) continue;
    return revival.kind == PastRevival::Kind::kOrdered ? nullptr : &revival;
  }
  return nullptr;
}

const WorkerInfo* GroupInfo::Find(SessionId session) const {
  for (const WorkerInfo& worker : workers) {
    if (worker.session == session) return &worker;
  }
  return nullptr;
}

bool GroupInfo::Uses(TableId table) const {
  return std::find(tables.begin(), tables.end(), table) != tables.end();
}

bool ClusterMap::DescendsFrom(std::uint64_t earlier_run, MapVersion earlier) const {
  if (earlier > version) return false;
  for (auto later = root.runs.rbegin(); later != root.runs.rend(); ++later) {
    if (later->first <= earlier) return later->id == earlier_run;
    if (later->recovered) break;
  }
  return true;
}

const ServerInfo* ClusterMap::Find(ServerId server) const { return FindIn(servers, server); }

const TableSpec* ClusterMap::Find(TableId table) const {
  const TableInfo* info = FindIn(tables, table);
  return info == nullptr ? nullptr : &info->spec;
}

const SessionInfo* ClusterMap::Find(SessionId session) const { return FindIn(sessions, session); }

const GroupInfo* ClusterMap::GroupOf(SessionId session) const {
  const SessionInfo* info = Find(session);
  return info == nullptr ? nullptr : FindIn(groups, info->group);
}

TableId ClusterMap::TableNamed(std::string_view name) const {
  for (const auto& [id, table] : tables) {
    if (table.spec.name == name && !table.spec.staged()) return id;
  }
  return {};
}

ServerId ClusterMap::ServerWithDisk(DiskId disk) const {
  for (const auto& [id, server] : servers) {
    if (server.disk == disk) return id;
  }
  return {};
}

bool ClusterMap::Alive(const Member& member) const {
  const ServerInfo* server = Find(member.server);
  return server != nullptr && server->up && server->incarnation == member.incarnation;
}

bool ClusterMap::Healthy(const Chain& chain) const {
  return chain.members.size() == settings().replicas &&
         std::equal(chain.members.begin(), chain.members.end(), chain.target.begin(),
                    chain.target.end(), [&](const Member& member, ServerId wanted) {
                      return member.server == wanted && member.in_sync && Alive(member);
                    });
}

}  // namespace cr
