#include "membership/manager/report.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/map/job_positions.h"
#include "core/proto/manager.pb.h"
#include "membership/chains/chain_keeper.h"
#include "membership/state/plurals.h"

namespace cr::membership {
namespace {

// The arcs that are not healthy, each under its worst problem, and the servers that cause them.
struct ArcProblems {
  std::vector<ArcId> down, lost, stalled, degraded, moving, short_of_capacity;
  std::set<ServerId> awaited, absent, joining, departing, lacking_capacity;

  void Add(const ClusterMap& map, ArcId arc, const Liveness& live,
           const CapacityEstimate& capacity) {
    const Chain& chain = map.chain(arc);
    for (const ServerId id : chain.target) {
      if (!live.Of(id).up) {
        absent.insert(id);
      } else if (live.Of(id).leaving || map.Find(id)->draining) {
        departing.insert(id);
      }
    }
    if (std::set<ServerId> servers = capacity.ServersLackingCapacity(map, arc, live);
        !servers.empty()) {
      short_of_capacity.push_back(arc);
      lacking_capacity.merge(servers);
    }
    if (map.Healthy(chain)) return;
    std::uint32_t copies = 0;
    std::vector<ServerId> dead;
    for (const Member& member : chain.members) {
      if (!member.in_sync) {
        joining.insert(member.server);
      } else if (live.Alive(member)) {
        ++copies;
      } else if (!live.Of(member.server).up) {
        dead.push_back(member.server);
      }
    }
    if (copies == 0) {
      (dead.empty() ? lost : down).push_back(arc);
      awaited.insert(dead.begin(), dead.end());
    } else if (copies < map.settings().min_copies) {
      stalled.push_back(arc);
    } else {
      (copies < map.settings().replicas ? degraded : moving).push_back(arc);
    }
  }
};

ArcProblems FindArcProblems(const ClusterMap& map, const Liveness& live,
                            const CapacityEstimate& capacity) {
  ArcProblems found;
  for (std::uint32_t arc = 0; arc < map.chains.size(); ++arc)
    found.Add(map, ArcId{arc}, live, capacity);
  return found;
}

bool Copying(const Chain& chain) { return !chain.members.empty() && !chain.members.back().in_sync; }

// Describes what is being done for arcs that lack copies.
std::string DescribeCopying(const ClusterMap& map, const std::vector<ArcId>& arcs) {
  const std::size_t copying =
      std::ranges::count_if(arcs, [&](ArcId arc) { return Copying(map.chain(arc)); });
  if (copying == 0) return "no new copy has begun";
  if (copying == arcs.size()) return "new copies are being made";
  return fmt::format("new copies are being made of {}, and the rest wait", copying);
}

std::vector<std::string> Problems(const MapStore& map_store, const ServerRegistry& registry,
                                  const CapacityEstimate& capacity) {
  const ClusterMap& map = map_store.draft();
  if (const Status formed = CheckFormed(map); !formed.ok()) return {MessageOf(formed)};
  const Liveness live = registry.Snapshot();
  ArcProblems found = FindArcProblems(map, live, capacity);
  if (map_store.starting()) {
    found.absent.insert(found.awaited.begin(), found.awaited.end());
    return {"the manager is starting, and waits for " +
            (found.absent.empty() ? "its servers" : Named("server", found.absent))};
  }

  std::vector<std::string> problems;
  const auto note = [&](const auto& items, std::string_view noun, const std::string& problem) {
    if (!items.empty()) problems.push_back(Named(noun, items) + ": " + problem);
  };
  for (const auto& [id, info] : map.servers) {
    if (!info.up) continue;
    note(registry.commits().ArcsHeldBack(id), "arc",
         fmt::format(
             "revived without acknowledged updates that server {0} still holds; `chainring revive "
             "--from {0}` goes back to them, and `chainring revive --discard` gives them up",
             Raw(id)));
  }
  note(found.down, "arc",
       "down, waiting for " + Named("server", found.awaited) +
           "; if they are gone for good, run `chainring revive`");
  note(found.lost, "arc",
       "down, and no member has a complete and current replica; run `chainring revive`");
  note(found.stalled, "arc",
       fmt::format("fewer copies than --min-copies ({}), so pushes wait; {}",
                   map.settings().min_copies, DescribeCopying(map, found.stalled)));
  note(found.degraded, "arc",
       fmt::format("fewer copies than --replicas ({}), though pushes go on; {}",
                   map.settings().replicas, DescribeCopying(map, found.degraded)));
  note(found.short_of_capacity, "arc",
       "no new copy is made, for lack of room: " + capacity.Explain(found.lacking_capacity));
  note(found.moving, "arc", "moving to other servers, with no copy missing");
  const std::size_t takers = std::ranges::count_if(map.servers, [&](const auto& server) {
    return live.Staying(server.first) && !server.second.draining;
  });
  const bool replaceable = takers >= map.settings().replicas;
  std::map<std::string, std::vector<ServerId>> absences;
  for (const ServerId id : found.absent) {
    const bool timed = replaceable && !live.Of(id).overdue;
    absences[fmt::format("down ({}); {}", registry.WhyDown(id),
                         timed ? "its arcs go to others unless it returns within --rebuild-after"
                               : "waiting for it, or for another that can take its arcs")]
        .push_back(id);
  }
  for (const auto& [problem, servers] : absences) note(servers, "server", problem);
  note(found.departing, "server", "draining or stopping, and not yet replaced");
  note(found.joining, "server", "receiving copies");
  if (problems.empty()) return problems;

  std::vector<std::string> links;
  links.reserve(live.broken.size());
  for (const auto& [a, b] : live.broken) links.push_back(fmt::format("{}-{}", Raw(a), Raw(b)));
  note(links, "link",
       "these servers cannot reach each other, and are kept out of each other's chains");
  if (!replaceable) {
    problems.push_back(fmt::format("only {} can take arcs, and --replicas is {}; start more",
                                   Count(takers, "server"), map.settings().replicas));
  }
  return problems;
}

// Returns what an operator should know even if every arc has all its copies.
std::vector<std::string> Warnings(const ClusterMap& map, const ServerRegistry& registry,
                                  const CapacityEstimate& capacity) {
  std::vector<std::string> warnings;
  if (const std::vector<ArcId>& arcs = map.root.rollback.unacknowledged; !arcs.empty()) {
    warnings.push_back(Named("arc", arcs) +
                       ": a rollback may have lost acknowledged updates; check the tables or "
                       "restore a snapshot, and then run `chainring acknowledge`");
  }
  std::vector<ServerId> slow;
  std::size_t up = 0;
  for (const auto& [id, info] : map.servers) {
    up += info.up ? 1 : 0;
    if (info.up && registry.Slow(id)) slow.push_back(id);
  }
  if (!slow.empty()) {
    warnings.push_back(Named("server", slow) +
                       ": slow, and kept out of every chain that can spare it; check its "
                       "processor, disk and network");
  }
  if (!capacity.disk_full.empty()) {
    warnings.push_back(Named("server", capacity.disk_full) +
                       ": the disk is full, so pushes to its chains are refused until there is "
                       "room; free or add space there, drop a table, or drain the server");
  }
  if (!capacity.full.empty()) {
    warnings.push_back(fmt::format(
        "{}: full at --memory-limit, so pushes that need more memory are refused{}",
        Named("server", capacity.full),
        capacity.full.size() == up
            ? "; the whole cluster is full, so add servers, raise the limit or drop a table"
            : ""));
  }
  return warnings;
}

}  // namespace

void WriteReport(const MapStore& map_store, const ServerRegistry& registry,
                 const CapacityEstimate& capacity, const SessionWatch& watch,
                 std::span<const ServerId> unanswered, pb::Report& report) {
  const ClusterMap& map = map_store.draft();
  for (std::string& problem : Problems(map_store, registry, capacity)) {
    report.add_problems(std::move(problem));
  }
  if (!unanswered.empty()) report.add_problems(Named("server", unanswered) + ": not answering");
  report.set_healthy(report.problems().empty());
  for (std::string& warning : Warnings(map, registry, capacity))
    report.add_problems(std::move(warning));

  std::map<TableId, ServerRegistry::TableLoad> tables;
  for (const auto& [id, info] : map.servers) {
    // A server that the published map lacks is left out, since the client could not look it up.
    if (map_store.starting() && map_store.published().map().Find(id) == nullptr) continue;
    pb::Report::Server& server = *report.add_servers();
    server.set_id(Raw(id));
    server.set_heard(info.up);
    if (!info.up) continue;
    const ServerRegistry::Load load = registry.LoadOf(id);
    const ServerRegistry::Memory memory = registry.MemoryOf(id).value_or(ServerRegistry::Memory{});
    server.set_memory_bytes(memory.used_bytes);
    if (memory.free_bytes) server.set_free_bytes(*memory.free_bytes);
    server.set_copies_sent(load.copies_sent);
    server.set_slow(registry.Slow(id));
    server.set_full(capacity.full.contains(id));
    server.set_disk_full(memory.disk_full);
    server.set_arcs_held_back(
        static_cast<std::uint32_t>(registry.commits().ArcsHeldBack(id).size()));
    for (const auto& [table, each] : load.tables) {
      if (map.Find(table) == nullptr || map.Find(table)->staged()) continue;
      server.set_rows_led(server.rows_led() + each.rows);
      tables[table].rows += each.rows;
      tables[table].overflowed += each.overflowed;
    }
  }
  for (const auto& [id, info] : map.tables) {
    if (info.spec.staged() || IsPositionsTable(info.spec.name)) continue;
    pb::Report::Table& table = *report.add_tables();
    table.set_id(Raw(id));
    table.set_rows(tables[id].rows);
    table.set_overflowed(tables[id].overflowed);
  }
  for (const auto& [id, group] : map.groups) {
    for (const WorkerInfo& info : group.workers) {
      pb::Ping::Session& worker = *report.add_workers();
      worker.set_id(Raw(info.session));
      worker.set_iteration(std::max(info.start, watch.IterationOf(info.session).value_or(0)));
    }
  }
}

ClusterStats CollectClusterStats(const MapStore& map_store, const ServerRegistry& registry,
                                 const CapacityEstimate& capacity, const SessionWatch& watch) {
  const ClusterMap& map = map_store.draft();
  pb::Report report;
  WriteReport(map_store, registry, capacity, watch, {}, report);
  ClusterStats stats{.healthy = report.healthy(),
                     .map_version = map_store.published().map().version,
                     .arcs_rolled_back = map.root.rollback.unacknowledged.size(),
                     .sessions = map.sessions.size()};

  if (CheckFormed(map).ok()) {
    const ArcProblems found = FindArcProblems(map, registry.Snapshot(), capacity);
    stats.arcs[Raw(ArcState::kHealthy)] = map.chains.size();
    const auto count = [&](ArcState state, const std::vector<ArcId>& arcs) {
      stats.arcs[Raw(state)] += arcs.size();
      stats.arcs[Raw(ArcState::kHealthy)] -= arcs.size();
    };
    count(ArcState::kMoving, found.moving);
    count(ArcState::kDegraded, found.degraded);
    count(ArcState::kStalled, found.stalled);
    count(ArcState::kDown, found.down);
    count(ArcState::kDown, found.lost);
  }

  std::map<ServerId, ClusterStats::Server> servers;
  for (const pb::Report::Server& server : report.servers()) {
    const ServerId id{server.id()};
    servers[id] = {.id = id,
                   .address = map.Find(id)->address,
                   .up = server.heard(),
                   .slow = server.slow(),
                   .full = server.full(),
                   .disk_full = server.disk_full(),
                   .arcs_held_back = server.arcs_held_back(),
                   .rows_led = server.rows_led()};
  }
  for (const Chain& chain : map.chains) {
    for (const Member& member : chain.members) ++servers[member.server].arcs_held;
    if (!chain.members.empty()) ++servers[chain.members.front().server].arcs_led;
    if (Copying(chain)) ++stats.copies;
  }
  for (auto& [id, server] : servers) stats.servers.push_back(std::move(server));

  for (const pb::Report::Table& table : report.tables()) {
    stats.tables.push_back({map.Find(TableId{table.id()})->name, table.rows()});
  }
  for (const auto& [id, info] : map.groups) {
    ClusterStats::Group& group = stats.groups.emplace_back();
    group.name = info.name;
    group.workers = info.workers.size();
    for (const WorkerInfo& worker : info.workers) {
      const std::optional<Iteration> told = watch.IterationOf(worker.session);
      if (!told || *told == kIterationFinished || worker.suspended) continue;
      group.active.push_back({worker.rank, std::max(worker.start, *told)});
    }
  }
  return stats;
}

}  // namespace cr::membership
