// The commands that look after a cluster and its tables.
#include "worker/api/admin.h"

#include <algorithm>
#include <thread>

#include "cli/args/values.h"
#include "cli/cluster/connection.h"
#include "cli/commands/commands.h"
#include "cli/commands/overview.h"
#include "cli/commands/status.h"
#include "cli/output/errors.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "core/map/filters.h"
#include "worker/api/settings.h"

namespace cr::cli {
namespace {

using chainring::Seconds;
using worker::ClusterReport;

template <typename Value>
Json ObjectOf(const std::map<std::string, Value>& values) {
  return Json::Object({values.begin(), values.end()});
}

Json TablesJson(const ClusterReport& cluster) {
  std::vector<Json> tables;
  for (const auto& [id, table] : cluster.map.tables) {
    const TableSpec& spec = table.spec;
    if (spec.staged()) continue;
    const worker::Report::Table counts = FindOrDefault(cluster.report.tables, id);
    tables.push_back(Json::Object({
        {"name", spec.name},
        {"rows", counts.rows},
        {"overflowed", counts.overflowed},
        {"dim", spec.dim},
        {"dense", spec.dense() ? std::optional(spec.dense_size) : std::nullopt},
        {"updater", spec.updater.name},
        {"settings", ObjectOf(spec.updater.settings)},
        {"init", Describe(spec.initializer)},
        {"seed", spec.seed},
        {"delay", spec.mode == Mode::kBounded ? Json(spec.delay) : Json(DescribeDelay(spec))},
        {"filters", Describe(spec.filters)},
        {"admit_after", spec.retention.admit_after},
        {"ttl", Seconds(spec.retention.ttl).count()},
        {"max_rows", spec.retention.max_rows},
        {"tracks_changes", spec.exports.tracks()},
        {"attributes", ObjectOf(spec.attributes)},
    }));
  }
  return Json::Array(tables);
}

std::string TablesText(const ClusterReport& cluster) {
  std::vector<std::vector<std::string>> rows{{"TABLE", "ROWS", "OVERFLOWED", "DIM", "KEYS", "DELAY",
                                              "INIT", "FILTERS", "KEEPS", "UPDATER"}};
  for (const auto& [id, table] : cluster.map.tables) {
    const TableSpec& spec = table.spec;
    if (spec.staged()) continue;
    const worker::Report::Table counts = FindOrDefault(cluster.report.tables, id);
    rows.push_back({spec.name, Grouped(counts.rows), Grouped(counts.overflowed),
                    std::to_string(spec.dim),
                    spec.dense() ? fmt::format("0:{}", spec.dense_size) : "sparse",
                    DescribeDelay(spec), Describe(spec.initializer), Describe(spec.filters),
                    Describe(spec.retention), Describe(spec.updater)});
  }
  return Columns(rows);
}

Json ArcsJson(const std::vector<ArcId>& arcs) {
  std::vector<Json> numbers;
  numbers.reserve(arcs.size());
  for (const ArcId arc : arcs) numbers.emplace_back(Raw(arc));
  return Json::Array(numbers);
}

// Null unless there is one that no operator has acknowledged.
Json RollbackJson(const Rollback& rollback) {
  if (rollback.unacknowledged.empty()) return std::optional<bool>();
  return Json::Object(
      {{"map_version", Raw(rollback.version)}, {"arcs", ArcsJson(rollback.unacknowledged)}});
}

// By arc. Members run from head to tail.
Json ChainsJson(const ClusterMap& map) {
  std::vector<Json> chains;
  for (const Chain& chain : map.chains) {
    std::vector<Json> in_sync;
    std::vector<Json> syncing;
    for (const Member& member : chain.members) {
      (member.in_sync ? in_sync : syncing).emplace_back(Raw(member.server));
    }
    chains.push_back(Json::Object({{"epoch", Raw(chain.epoch)},
                                   {"in_sync", Json::Array(in_sync)},
                                   {"syncing", Json::Array(syncing)}}));
  }
  return Json::Array(chains);
}

std::string StatusText(const ClusterReport& cluster) {
  std::string text = Verdict(cluster);
  std::vector<std::vector<std::string>> servers{{"SERVER", "ADDRESS", "PID", "STATE", "TRANSPORT",
                                                 "ZONE", "ARCS LED", "ARCS HELD", "ROWS LED",
                                                 "MEMORY"}};
  for (const auto& [id, server] : ServerRows(cluster)) {
    servers.push_back({std::to_string(Raw(id)), server.info.address,
                       std::to_string(server.info.pid), server.state(), server.transport(),
                       server.info.zone.empty() ? "-" : server.info.zone, Grouped(server.arcs_led),
                       Grouped(server.arcs_held), Grouped(server.report.rows_led),
                       InMiB(server.report.memory_bytes)});
  }
  if (servers.size() > 1) text += "\n" + Columns(servers);
  if (!cluster.map.tables.empty()) text += "\n" + TablesText(cluster);
  if (!cluster.map.groups.empty()) text += "\n";
  for (const auto& [id, group] : cluster.map.groups) {
    text += fmt::format("Group {} has {}{}.\n", group.name, Counted(group.workers.size(), "worker"),
                        group.started ? "" : fmt::format(", and starts with {}", group.size));
    const std::vector<WorkerRow> rows = WorkerRows(cluster, group);
    if (const auto last = std::ranges::find_if(rows, &WorkerRow::straggler); last != rows.end()) {
      text += fmt::format("  Rank {} is the slowest, {} behind.\n", last->info.rank,
                          Counted(last->behind, "iteration"));
    }
  }
  text.pop_back();
  return text;
}

// Returns the last report, healthy or not.
ClusterReport AwaitHealthy(const chainring::Client& client, Seconds wait) {
  const auto deadline = std::chrono::steady_clock::now() + wait;
  while (true) {
    ClusterReport cluster = worker::GetReport(client);
    if (cluster.report.healthy || std::chrono::steady_clock::now() >= deadline) return cluster;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

// An embedded cluster has only just started, and would otherwise show that instead of its state.
Seconds SettlingTime(const ClientFlags& client) {
  return client.dir.empty() ? Seconds(0) : std::min(client.connect.timeout, Seconds(5));
}

// So that a mistake is refused before a folder is made for it.
void CheckNewTable(const std::string& name, const chainring::TableOptions& options) {
  const TableSpec spec = OrThrow(worker::SpecOf(name, options));
  if (IsBuiltIn(spec.updater)) return;
  throw BadUsage("there is no updater '{}'; choose from {}", spec.updater.name,
                 BuiltInUpdaterNames());
}

void PrintOutcome(const ClientFlags& client, const Json::Members& members,
                  const std::string& words) {
  Announce(client.json ? Json::Object(members).text() : words);
}

}  // namespace

Json StatusJson(const ClusterReport& cluster) {
  std::vector<Json> servers;
  for (const auto& [id, server] : ServerRows(cluster)) {
    servers.push_back(Json::Object({
        {"id", Raw(id)},
        {"address", server.info.address},
        {"pid", server.info.pid},
        {"state", server.state()},
        {"transport", server.transport()},
        {"zone", server.info.zone},
        {"threads", server.info.lanes},
        {"arcs_led", server.arcs_led},
        {"arcs_held", server.arcs_held},
        {"rows_led", server.report.rows_led},
        {"memory_bytes", server.report.memory_bytes},
        {"copies_sent", server.report.copies_sent},
        {"slow", server.report.slow},
        {"full", server.report.full},
        {"arcs_held_back", server.report.arcs_held_back},
    }));
  }
  std::vector<Json> workers;
  for (const auto& [id, group] : cluster.map.groups) {
    for (const WorkerRow& row : WorkerRows(cluster, group)) {
      workers.push_back(Json::Object({
          {"group", group.name},
          {"rank", row.info.rank},
          {"process", cluster.map.sessions.at(row.info.session).label},
          {"iteration", row.iteration},
          {"suspended", row.info.suspended},
          {"straggler", row.straggler},
      }));
    }
  }
  const Settings& settings = cluster.map.settings();
  const std::vector<std::string>& problems = cluster.report.problems;
  return Json::Object({
      {"healthy", cluster.report.healthy},
      {"problems", Json::Array({problems.begin(), problems.end()})},
      {"rollback", RollbackJson(cluster.map.root.rollback)},
      {"cluster", fmt::format("{:016x}", Raw(cluster.map.cluster))},
      {"map_version", Raw(cluster.map.version)},
      {"arcs", settings.arcs},
      {"replicas", settings.replicas},
      {"min_copies", settings.min_copies},
      {"durability", DurabilityName(settings.durability)},
      {"flush_seconds", Seconds(settings.flush_interval).count()},
      {"failure_timeout", Seconds(settings.failure_timeout).count()},
      {"copy_rate", settings.copy_bytes_per_second},
      {"servers", Json::Array(servers)},
      {"tables", TablesJson(cluster)},
      {"workers", Json::Array(workers)},
      {"chains", ChainsJson(cluster.map)},
  });
}

void RunStatus(ClientFlags client, std::optional<Seconds> wait_healthy) {
  const auto start = std::chrono::steady_clock::now();
  // The wait covers a manager that is still to start.
  if (wait_healthy) {
    client.connect.timeout = std::max(*wait_healthy, std::min(client.connect.timeout, Seconds(5)));
  }
  Connection connection(client);
  const Seconds spent = std::chrono::steady_clock::now() - start;
  const ClusterReport cluster = AwaitHealthy(
      connection.client(), wait_healthy ? *wait_healthy - spent : SettlingTime(client));
  const std::string text = client.json ? StatusJson(cluster).text() : StatusText(cluster);
  if (!wait_healthy || cluster.report.healthy) return PrintLine(text);
  Announce(text);
  const std::vector<std::string>& problems = cluster.report.problems;
  throw Failure("the cluster is not healthy after {} s{}", wait_healthy->count(),
                problems.empty() ? "" : ": " + problems.front());
}

void RunDrain(const ClientFlags& client, ServerId server) {
  Connection connection(client);
  ProgressLine progress;
  worker::Drain(connection.client(), server,
                [&](const std::string& left) { progress.Show("draining", -1, left); });
  progress.Clear();
  PrintOutcome(client, {{"drained", Raw(server)}},
               fmt::format("Server {} holds nothing, and can be stopped.", Raw(server)));
}

void RunVerify(const ClientFlags& client) {
  Connection connection(client);
  AwaitHealthy(connection.client(), SettlingTime(client));
  const worker::Verification result = worker::Verify(connection.client());
  std::vector<Json> differences;
  std::string words;
  for (const auto& [arc, digests] : result.differences) {
    std::vector<Json> copies;
    words += fmt::format("Arc {} differs:\n", Raw(arc));
    for (const worker::Digest& copy : digests) {
      const std::string digest = fmt::format("{:016x}", copy.digest);
      copies.push_back(Json::Object(
          {{"server", Raw(copy.server)}, {"index", Raw(copy.index)}, {"digest", digest}}));
      words += fmt::format("  server {} has {} at index {}\n", Raw(copy.server), digest,
                           Raw(copy.index));
    }
    differences.push_back(Json::Object({{"arc", Raw(arc)}, {"copies", Json::Array(copies)}}));
  }
  words += fmt::format("Compared {} of {}: {}.", Counted(result.copies, "replica"),
                       Counted(result.arcs, "arc"),
                       differences.empty() ? "all agree" : "they do not all agree");
  PrintOutcome(client,
               {{"identical", differences.empty()},
                {"arcs", result.arcs},
                {"copies", result.copies},
                {"differences", Json::Array(differences)}},
               words);
  if (!differences.empty()) {
    throw Failure("the replicas of {} differ", Counted(differences.size(), "arc"));
  }
}

void RunRevive(const ClientFlags& client, const ReviveFlags& flags) {
  if (int{flags.empty} + int{flags.from != 0} + int{flags.discard} > 1) {
    throw BadUsage("give only one of --empty, --from and --discard");
  }
  Connection connection(client);
  if (flags.discard) {
    const std::vector<ArcId> arcs = worker::DiscardHeldBack(connection.client(), flags.arcs);
    return PrintOutcome(client, {{"discarded", ArcsJson(arcs)}},
                        arcs.empty()
                            ? "No server that is up holds updates back."
                            : fmt::format("Gave up the updates held back from {}: {}",
                                          Counted(arcs.size(), "arc"), ArcsJson(arcs).text()));
  }
  const std::vector<ArcId> arcs =
      flags.from != 0 ? worker::ReviveFrom(connection.client(), ServerId{flags.from}, flags.arcs)
                      : worker::Revive(connection.client(), flags.arcs, flags.empty);
  PrintOutcome(client, {{"revived", ArcsJson(arcs)}},
               arcs.empty() ? "No arc was revived."
                            : fmt::format("Revived {}; acknowledged updates there may be lost: {}",
                                          Counted(arcs.size(), "arc"), ArcsJson(arcs).text()));
}

void RunAcknowledge(const ClientFlags& client) {
  Connection connection(client);
  AwaitHealthy(connection.client(), SettlingTime(client));
  const std::vector<ArcId> arcs = worker::Acknowledge(connection.client());
  PrintOutcome(client, {{"acknowledged", ArcsJson(arcs)}},
               arcs.empty()
                   ? "There is no rollback to acknowledge."
                   : fmt::format("Acknowledged the rollback of {}.", Counted(arcs.size(), "arc")));
}

void RunTableCreate(const ClientFlags& client, const std::string& name,
                    const chainring::TableOptions& options) {
  if (!client.dir.empty()) CheckNewTable(name, options);
  Connection connection(client, Connection::IfNoCluster::kCreate);
  connection.client().Table(name, options);
  if (client.json) PrintLine(Json::Object({{"table", name}}).text());
}

void RunTableList(const ClientFlags& client) {
  Connection connection(client);
  const ClusterReport cluster = AwaitHealthy(connection.client(), SettlingTime(client));
  if (client.json) {
    PrintLine(Json::Object({{"tables", TablesJson(cluster)}}).text());
  } else if (!cluster.map.tables.empty()) {
    Print(TablesText(cluster));
  }
}

void RunTableSet(const ClientFlags& client, const std::string& name,
                 const chainring::TableChanges& changes) {
  if (!changes.lr && !changes.delay) throw BadUsage("give --lr or --delay");
  Connection connection(client);
  connection.client().OpenTable(name).Configure(changes);
  if (client.json) PrintLine(Json::Object({{"table", name}}).text());
}

void RunTableDrop(const ClientFlags& client, const std::string& name) {
  Connection connection(client);
  connection.client().DropTable(name);
  if (client.json) PrintLine(Json::Object({{"dropped", name}}).text());
}

}  // namespace cr::cli
