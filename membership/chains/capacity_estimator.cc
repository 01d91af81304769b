#include "membership/chains/capacity_estimator.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/limits.h"
#include "membership/state/plurals.h"

namespace cr::membership {
namespace {

// A ceiling lasts twice as long each time that its server exceeds the limit again.
constexpr Duration kCeilingLastsMin = std::chrono::minutes(10);
constexpr Duration kCeilingLastsMax = std::chrono::hours(24);

// Buffers may hold a server over its limit for a while, though it has moved out all that it can.
// That says nothing of its capacity, so it is taken to have room for this much in any case.
constexpr std::int64_t kUnmovableBytesAlwaysFit = 8 * kMiB;

// Returns the memory as it would be with all movable rows on disk.
ServerRegistry::Memory WithoutMovable(ServerRegistry::Memory memory) {
  const auto movable = static_cast<std::int64_t>(std::exchange(memory.movable_bytes, 0));
  memory.used_bytes -= static_cast<std::uint64_t>(movable);
  if (!memory.free_bytes) return memory;
  memory.free_bytes =
      std::max(std::min(*memory.free_bytes, INT64_MAX - movable) + movable,
               kUnmovableBytesAlwaysFit - static_cast<std::int64_t>(memory.used_bytes));
  return memory;
}

struct Memberships {
  std::size_t in_sync = 0;
  std::vector<ArcId> joining;
};

std::map<ServerId, Memberships> MembershipsOf(const ClusterMap& map) {
  std::map<ServerId, Memberships> memberships;
  for (std::uint32_t arc = 0; arc < map.chains.size(); ++arc) {
    for (const Member& member : map.chains[arc].members) {
      if (!map.Alive(member)) continue;
      if (member.in_sync) {
        ++memberships[member.server].in_sync;
      } else {
        memberships[member.server].joining.push_back(ArcId{arc});
      }
    }
  }
  return memberships;
}

// Returns the lower median of the servers' bytes per arc, or zero if none has reported. A mean
// would be too high, since a server's memory also counts incoming copies and arcs that it has left.
std::uint64_t EstimateArcBytes(const std::map<ServerId, Memberships>& memberships,
                               const std::map<ServerId, ServerRegistry::Memory>& memories) {
  std::vector<std::uint64_t> sizes;
  for (const auto& [id, memory] : memories) {
    const auto held = memberships.find(id);
    if (held == memberships.end() || held->second.in_sync == 0) continue;
    sizes.push_back(memory.used_bytes / held->second.in_sync);
  }
  if (sizes.empty()) return 0;
  std::sort(sizes.begin(), sizes.end());
  return std::max<std::uint64_t>(sizes[(sizes.size() - 1) / 2], 1);
}

// The free bytes already reflect the rows that copies in progress have delivered. Those are added
// back, so that each such copy is counted exactly once.
std::size_t CopiesThatFit(const ServerRegistry::Memory& memory, std::size_t complete_arcs,
                          std::size_t copying, std::uint64_t arc_bytes) {
  if (memory.free_bytes <= 0) return 0;
  const std::uint64_t settled = std::min(memory.used_bytes, complete_arcs * arc_bytes);
  const std::uint64_t arrived = std::min(memory.used_bytes - settled, copying * arc_bytes);
  const std::uint64_t fit =
      (static_cast<std::uint64_t>(memory.free_bytes.value_or(0)) + arrived) / arc_bytes;
  return fit - std::min(fit, copying);
}

}  // namespace

const Capacity& CapacityEstimate::Of(ServerId server) const {
  static const Capacity unlimited;
  const auto found = by_server.find(server);
  return found == by_server.end() ? unlimited : found->second;
}

void CapacityEstimate::NoteCopy(ServerId server, ArcId arc) {
  const auto found = by_server.find(server);
  if (found == by_server.end() || found->second.Keeps(arc)) return;
  if (std::optional<std::size_t>& copies = found->second.copies) --*copies;
}

std::set<ServerId> CapacityEstimate::ServersLackingCapacity(const ClusterMap& map, ArcId arc,
                                                            const Liveness& live) const {
  const Chain& chain = map.chain(arc);
  const auto lasting = [&](ServerId id) { return live.Staying(id) && !map.Find(id)->draining; };
  const auto counts = [&](const Member& member) {
    return live.Alive(member) && lasting(member.server);
  };
  if (by_server.empty() || !chain.members.back().in_sync ||
      std::count_if(chain.members.begin(), chain.members.end(), counts) >=
          map.settings().replicas) {
    return {};
  }
  std::set<ServerId> lacking_capacity;
  for (const auto& [id, info] : map.servers) {
    if (!lasting(id) || chain.Find(id) != nullptr) continue;
    if (Of(id).Fits(arc)) return {};
    lacking_capacity.insert(id);
  }
  return lacking_capacity;
}

std::string CapacityEstimate::Explain(const std::set<ServerId>& lacking_capacity) const {
  const auto lacks_disk = [&](ServerId id) { return disk_full.contains(id); };
  if (std::ranges::all_of(lacking_capacity, lacks_disk)) {
    return fmt::format("{} {} a full disk; make room there, or start another server",
                       Named("server", lacking_capacity),
                       lacking_capacity.size() == 1 ? "has" : "have");
  }
  return fmt::format(
      "{} {} no room for another arc of about {:.1f} MiB; start another server, raise "
      "--memory-limit, or drop a table",
      Named("server", lacking_capacity), lacking_capacity.size() == 1 ? "has" : "have",
      static_cast<double>(arc_bytes) / kMiB);
}

CapacityEstimate CapacityEstimator::Estimate() const {
  const ClusterMap& map = map_store_.draft();
  CapacityEstimate estimate;
  std::map<ServerId, ServerRegistry::Memory> memories;
  bool any_limit = false;
  for (const auto& [id, info] : map.servers) {
    if (!info.up) continue;
    if (const std::optional<ServerRegistry::Memory> memory = registry_.MemoryOf(id)) {
      memories[id] = *memory;
      any_limit |= memory->free_bytes.has_value();
      if (memory->disk_full) estimate.disk_full.insert(id);
    } else {
      estimate.unknown.insert(id);
    }
  }
  // A chain that took in a server with a full disk would refuse pushes.
  for (const ServerId id : estimate.disk_full) estimate.by_server[id].copies = 0;
  if (!any_limit) return estimate;
  // A server that has just moved all its rows out reports none as movable, so the map decides.
  const auto dense = [](const auto& table) { return table.second.spec.dense(); };
  if (!std::ranges::all_of(map.tables, dense)) {
    const bool all_sparse = std::ranges::none_of(map.tables, dense);
    for (auto& [id, memory] : memories) {
      if (all_sparse) memory.movable_bytes = memory.used_bytes;
      memory = WithoutMovable(memory);
    }
  }

  std::map<ServerId, Memberships> memberships = MembershipsOf(map);
  estimate.arc_bytes = EstimateArcBytes(memberships, memories);
  std::uint64_t refused_bytes = 0;
  for (const auto& [id, memory] : memories)
    refused_bytes = std::max(refused_bytes, memory.refused_bytes);
  for (const auto& [id, memory] : memories) {
    if (!memory.free_bytes) continue;
    // A head refuses a push if any member lacks the memory for it. Freeing that push's buffers
    // returns a little memory at once, so a margin keeps the server reported as full.
    const std::uint64_t enough = refused_bytes == 0 ? 1 : refused_bytes + memory.used_bytes / 4;
    if (std::cmp_less(*memory.free_bytes, enough)) estimate.full.insert(id);
    if (*memory.free_bytes < 0) estimate.over.insert(id);
    if (estimate.arc_bytes == 0) {
      estimate.unknown.insert(id);
      continue;
    }
    Capacity& capacity = estimate.by_server[id];
    capacity.kept = registry_.ArcsKeptBy(id);
    std::erase_if(capacity.kept, [&, server = id](ArcId arc) {
      if (Raw(arc) >= map.chains.size()) return true;
      const Member* member = map.chain(arc).Find(server);
      return member != nullptr && member->in_sync && map.Alive(*member);
    });
    if (memory.disk_full) continue;
    const Memberships& held = memberships[id];
    const std::size_t copying = std::count_if(held.joining.begin(), held.joining.end(),
                                              [&](ArcId arc) { return !capacity.Keeps(arc); });
    const std::size_t members = held.in_sync + held.joining.size();
    capacity.copies = std::min(
        CopiesThatFit(memory, held.in_sync + capacity.kept.size(), copying, estimate.arc_bytes),
        std::max(CeilingOf(id, estimate.arc_bytes), members) - members);
  }
  return estimate;
}

std::size_t CapacityEstimator::CeilingOf(ServerId server, std::uint64_t arc_bytes) const {
  const auto found = ceilings_.find(server);
  if (found == ceilings_.end()) return kArcsMax;
  const Ceiling& ceiling = found->second;
  const bool holds = ceiling.incarnation == map_store_.draft().Find(server)->incarnation &&
                     now_ - ceiling.since < ceiling.lasts && 2 * arc_bytes > ceiling.arc_bytes;
  return holds ? ceiling.arcs : kArcsMax;
}

void CapacityEstimator::OnCopiesCancelled(ServerId server, std::size_t copies,
                                          const CapacityEstimate& estimate) {
  const ClusterMap& map = map_store_.draft();
  std::erase_if(ceilings_, [&](const auto& entry) {
    const ServerInfo* info = map.Find(entry.first);
    return info == nullptr || info->incarnation != entry.second.incarnation;
  });
  const Memberships held = MembershipsOf(map)[server];
  Ceiling& ceiling = ceilings_[server];
  ceiling = {map.Find(server)->incarnation, held.in_sync + held.joining.size() + copies / 2,
             estimate.arc_bytes, now_,
             std::clamp(2 * ceiling.lasts, kCeilingLastsMin, kCeilingLastsMax)};
}

}  // namespace cr::membership
