#include "membership/manager/report.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/proto/manager.pb.h"
#include "membership/chains/chain_keeper.h"
#include "membership/state/plurals.h"

namespace cr::membership {
namespace {

// The arcs that are not healthy, each under its worst trouble, and the servers to blame.
struct Troubles {
  std::vector<ArcId> down, lost, stalled, degraded, moving, short_of_room;
  std::set<ServerId> awaited, absent, joining, departing, cramped;

  void Add(const ClusterMap& map, ArcId arc, const Liveness& live, const Survey& survey) {
    const Chain& chain = map.chain(arc);
    for (const ServerId id : chain.target) {
      if (!live.Of(id).up) {
        absent.insert(id);
      } else if (live.Of(id).leaving || map.Find(id)->draining) {
        departing.insert(id);
      }
    }
    if (std::set<ServerId> servers = survey.Cramped(map, arc, live); !servers.empty()) {
      short_of_room.push_back(arc);
      cramped.merge(servers);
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

Troubles FindTroubles(const ClusterMap& map, const Liveness& live, const Survey& survey) {
  Troubles found;
  for (std::uint32_t arc = 0; arc < map.chains.size(); ++arc)
    found.Add(map, ArcId{arc}, live, survey);
  return found;
}

bool Copying(const Chain& chain) { return !chain.members.empty() && !chain.members.back().in_sync; }

// What is being done for arcs that lack copies.
std::string Remedy(const ClusterMap& map, const std::vector<ArcId>& arcs) {
  const std::size_t copying =
      std::ranges::count_if(arcs, [&](ArcId arc) { return Copying(map.chain(arc)); });
  if (copying == 0) return "no new copy has begun";
  if (copying == arcs.size()) return "new copies are being made";
  return fmt::format("new copies are being made of {}, and the rest wait", copying);
}

std::vector<std::string> Problems(const Ledger& ledger, const Roster& roster,
                                  const Survey& survey) {
  const ClusterMap& map = ledger.draft();
  if (const Status formed = CheckFormed(map); !formed.ok()) return {MessageOf(formed)};
  const Liveness live = roster.Snapshot();
  Troubles found = FindTroubles(map, live, survey);
  if (ledger.frozen()) {
    found.absent.insert(found.awaited.begin(), found.awaited.end());
    return {"the manager is starting, and waits for " +
            (found.absent.empty() ? "its servers" : Named("server", found.absent))};
  }

  std::vector<std::string> problems;
  const auto note = [&](const auto& items, std::string_view noun, const std::string& trouble) {
    if (!items.empty()) problems.push_back(Named(noun, items) + ": " + trouble);
  };
  for (const auto& [id, info] : map.servers) {
    if (!info.up) continue;
    note(roster.ArcsHeldBack(id), "arc",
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
                   map.settings().min_copies, Remedy(map, found.stalled)));
  note(found.degraded, "arc",
       fmt::format("fewer copies than --replicas ({}), though pushes go on; {}",
                   map.settings().replicas, Remedy(map, found.degraded)));
  note(found.short_of_room, "arc",
       "no new copy is made, for lack of room: " + survey.Explain(found.cramped));
  note(found.moving, "arc", "moving to other servers, with no copy missing");
  const std::size_t takers = std::ranges::count_if(map.servers, [&](const auto& server) {
    return live.Staying(server.first) && !server.second.draining;
  });
  const bool replaceable = takers >= map.settings().replicas;
  std::map<std::string, std::vector<ServerId>> absences;
  for (const ServerId id : found.absent) {
    const bool timed = replaceable && !live.Of(id).overdue;
    absences[fmt::format("down ({}); {}", roster.WhyDown(id),
                         timed ? "its arcs go to others unless it returns within --rebuild-after"
                               : "waiting for it, or for another that can take its arcs")]
        .push_back(id);
  }
  for (const auto& [trouble, servers] : absences) note(servers, "server", trouble);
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

// What an operator should know, though every arc may have all its copies.
std::vector<std::string> Warnings(const ClusterMap& map, const Roster& roster,
                                  const Survey& survey) {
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
    if (info.up && roster.Slow(id)) slow.push_back(id);
  }
  if (!slow.empty()) {
    warnings.push_back(Named("server", slow) +
                       ": slow, and kept out of every chain that can spare it; check its "
                       "processor, disk and network");
  }
  if (!survey.full.empty()) {
    warnings.push_back(fmt::format(
        "{}: full at --memory-limit, so pushes that need new rows are refused{}",
        Named("server", survey.full),
        survey.full.size() == up
            ? "; the whole cluster is full, so add servers, raise the limit or erase rows"
            : ""));
  }
  return warnings;
}

}  // namespace

void WriteReport(const Ledger& ledger, const Roster& roster, const Survey& survey,
                 const SessionWatch& watch, std::span<const ServerId> unanswered,
                 pb::Report& report) {
  const ClusterMap& map = ledger.draft();
  for (std::string& problem : Problems(ledger, roster, survey)) {
    report.add_problems(std::move(problem));
  }
  if (!unanswered.empty()) report.add_problems(Named("server", unanswered) + ": not answering");
  report.set_healthy(report.problems().empty());
  for (std::string& warning : Warnings(map, roster, survey))
    report.add_problems(std::move(warning));

  std::map<TableId, Roster::TableLoad> tables;
  for (const auto& [id, info] : map.servers) {
    // The client's map will not list it yet.
    if (ledger.frozen() && ledger.published().map().Find(id) == nullptr) continue;
    pb::Report::Server& server = *report.add_servers();
    server.set_id(Raw(id));
    server.set_heard(info.up);
    if (!info.up) continue;
    const Roster::Load load = roster.LoadOf(id);
    const Roster::Memory memory = roster.MemoryOf(id).value_or(Roster::Memory{});
    server.set_memory_bytes(memory.used_bytes);
    if (memory.free_bytes) server.set_free_bytes(*memory.free_bytes);
    server.set_copies_sent(load.copies_sent);
    server.set_slow(roster.Slow(id));
    server.set_full(survey.full.contains(id));
    server.set_arcs_held_back(static_cast<std::uint32_t>(roster.ArcsHeldBack(id).size()));
    for (const auto& [table, each] : load.tables) {
      if (map.Find(table) == nullptr || map.Find(table)->staged()) continue;
      server.set_rows_led(server.rows_led() + each.rows);
      tables[table].rows += each.rows;
      tables[table].overflowed += each.overflowed;
    }
  }
  for (const auto& [id, info] : map.tables) {
    if (info.spec.staged()) continue;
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

ClusterFigures MeasureCluster(const Ledger& ledger, const Roster& roster, const Survey& survey,
                              const SessionWatch& watch) {
  const ClusterMap& map = ledger.draft();
  pb::Report report;
  WriteReport(ledger, roster, survey, watch, {}, report);
  ClusterFigures figures{.healthy = report.healthy(),
                         .map_version = ledger.published().map().version,
                         .arcs_rolled_back = map.root.rollback.unacknowledged.size(),
                         .sessions = map.sessions.size()};

  if (CheckFormed(map).ok()) {
    const Troubles found = FindTroubles(map, roster.Snapshot(), survey);
    figures.arcs[Raw(ArcState::kHealthy)] = map.chains.size();
    const auto count = [&](ArcState state, const std::vector<ArcId>& arcs) {
      figures.arcs[Raw(state)] += arcs.size();
      figures.arcs[Raw(ArcState::kHealthy)] -= arcs.size();
    };
    count(ArcState::kMoving, found.moving);
    count(ArcState::kDegraded, found.degraded);
    count(ArcState::kStalled, found.stalled);
    count(ArcState::kDown, found.down);
    count(ArcState::kDown, found.lost);
  }

  std::map<ServerId, ClusterFigures::Server> servers;
  for (const pb::Report::Server& server : report.servers()) {
    const ServerId id{server.id()};
    servers[id] = {.id = id,
                   .address = map.Find(id)->address,
                   .up = server.heard(),
                   .slow = server.slow(),
                   .full = server.full(),
                   .arcs_held_back = server.arcs_held_back(),
                   .rows_led = server.rows_led()};
  }
  for (const Chain& chain : map.chains) {
    for (const Member& member : chain.members) ++servers[member.server].arcs_held;
    if (!chain.members.empty()) ++servers[chain.members.front().server].arcs_led;
    if (Copying(chain)) ++figures.copies;
  }
  for (auto& [id, server] : servers) figures.servers.push_back(std::move(server));

  for (const pb::Report::Table& table : report.tables()) {
    figures.tables.push_back({map.Find(TableId{table.id()})->name, table.rows()});
  }
  for (const auto& [id, info] : map.groups) {
    ClusterFigures::Group& group = figures.groups.emplace_back();
    group.name = info.name;
    group.workers = info.workers.size();
    for (const WorkerInfo& worker : info.workers) {
      const std::optional<Iteration> told = watch.IterationOf(worker.session);
      if (!told || *told == kIterationFinished || worker.suspended) continue;
      group.active.push_back({worker.rank, std::max(worker.start, *told)});
    }
  }
  return figures;
}

}  // namespace cr::membership
