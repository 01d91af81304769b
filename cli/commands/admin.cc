// The commands that look after a cluster and its tables.
#include "worker/api/admin.h"

#include <algorithm>
#include <thread>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/args/values.h"
#include "cli/cluster/connection.h"
#include "cli/commands/commands.h"
#include "cli/commands/status.h"
#include "cli/output/errors.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "core/map/durability_names.h"
#include "core/map/filters.h"
#include "core/map/job_positions.h"
#include "worker/admin/overview.h"
#include "worker/admin/status_json.h"
#include "worker/api/settings.h"

namespace cr::cli {
namespace {

using chainring::Seconds;
using worker::ClusterReport;
using worker::WorkerRow;

std::string TablesText(const ClusterReport& cluster) {
  std::vector<std::vector<std::string>> rows{{"TABLE", "ROWS", "OVERFLOWED", "DIM", "DTYPE", "KEYS",
                                              "DELAY", "INIT", "FILTERS", "KEEPS", "UPDATER"}};
  for (const auto& [id, table] : cluster.map.tables) {
    const TableSpec& spec = table.spec;
    if (spec.staged() || IsPositionsTable(spec.name)) continue;
    const worker::Report::Table counts = worker::FindOrDefault(cluster.report.tables, id);
    rows.push_back({spec.name, Grouped(counts.rows), Grouped(counts.overflowed),
                    std::to_string(spec.dim), std::string(DtypeName(spec.dtype)),
                    spec.dense() ? fmt::format("0:{}", spec.dense_size) : "sparse",
                    DescribeDelay(spec), Describe(spec.initializer), Describe(spec.filters),
                    Describe(spec.retention), Describe(spec.updater)});
  }
  return Columns(rows);
}

Json ArcsJson(const std::vector<std::uint32_t>& arcs) {
  return Json::Array({arcs.begin(), arcs.end()});
}

std::string ArcsText(const std::vector<std::uint32_t>& arcs) {
  return fmt::format("[{}]", fmt::join(arcs, ", "));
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

std::string InMiB(std::uint64_t bytes) {
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / 0x1p20);
}

std::string Verdict(const worker::ClusterReport& cluster) {
  const Settings& settings = cluster.map.settings();
  std::string text =
      fmt::format("The cluster is {}: {}, {} (a write needs {}), durability {}.\n",
                  cluster.report.healthy ? "healthy" : "NOT healthy", Counted(settings.arcs, "arc"),
                  Counted(settings.replicas, "replica"), settings.min_copies,
                  DurabilityName(settings.durability));
  for (const std::string& problem : cluster.report.problems) text += "  - " + problem + "\n";
  return text;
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
  const std::string text = client.json ? worker::StatusJson(cluster) : StatusText(cluster);
  if (!wait_healthy || cluster.report.healthy) return PrintLine(text);
  Announce(text);
  const std::vector<std::string>& problems = cluster.report.problems;
  throw Failure("the cluster is not healthy after {} s{}", wait_healthy->count(),
                problems.empty() ? "" : ": " + problems.front());
}

void RunDrain(const ClientFlags& client, ServerId server) {
  Connection connection(client);
  ProgressLine progress;
  connection.client().Drain(Raw(server),
                            [&](const std::string& left) { progress.Show("draining", -1, left); });
  progress.Clear();
  PrintOutcome(client, {{"drained", Raw(server)}},
               fmt::format("Server {} holds nothing, and can be stopped.", Raw(server)));
}

void RunVerify(const ClientFlags& client) {
  Connection connection(client);
  AwaitHealthy(connection.client(), SettlingTime(client));
  const chainring::Verification result = connection.client().Verify();
  std::vector<Json> differences;
  std::string words;
  for (const auto& [arc, digests] : result.differences) {
    std::vector<Json> copies;
    words += fmt::format("Arc {} differs:\n", arc);
    for (const chainring::Verification::Copy& copy : digests) {
      const std::string digest = fmt::format("{:016x}", copy.digest);
      copies.push_back(
          Json::Object({{"server", copy.server}, {"index", copy.index}, {"digest", digest}}));
      words += fmt::format("  server {} has {} at index {}\n", copy.server, digest, copy.index);
    }
    differences.push_back(Json::Object({{"arc", arc}, {"copies", Json::Array(copies)}}));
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
  chainring::ReviveOptions options{.empty = flags.empty, .discard = flags.discard};
  if (flags.from != 0) options.from_server = flags.from;
  options.arcs.reserve(flags.arcs.size());
  for (const ArcId one : flags.arcs) options.arcs.push_back(Raw(one));
  const std::vector<std::uint32_t> arcs = connection.client().Revive(options);
  if (flags.discard) {
    return PrintOutcome(client, {{"discarded", ArcsJson(arcs)}},
                        arcs.empty() ? "No server that is up holds updates back."
                                     : fmt::format("Gave up the updates held back from {}: {}",
                                                   Counted(arcs.size(), "arc"), ArcsText(arcs)));
  }
  PrintOutcome(client, {{"revived", ArcsJson(arcs)}},
               arcs.empty() ? "No arc was revived."
                            : fmt::format("Revived {}; acknowledged updates there may be lost: {}",
                                          Counted(arcs.size(), "arc"), ArcsText(arcs)));
}

void RunAcknowledge(const ClientFlags& client) {
  Connection connection(client);
  AwaitHealthy(connection.client(), SettlingTime(client));
  const std::vector<std::uint32_t> arcs = connection.client().Acknowledge();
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
    PrintLine(worker::TableListJson(cluster));
  } else if (!cluster.map.tables.empty()) {
    Print(TablesText(cluster));
  }
}

void RunTableSet(const ClientFlags& client, const std::string& name, const TableSetFlags& flags) {
  chainring::TableChanges changes = flags.changes;
  const bool retention = flags.admit_after || flags.ttl || flags.max_rows || flags.sketch_bytes;
  if (!changes.lr && !changes.delay && !retention) {
    throw BadUsage("give --lr or --delay, or --admit-after, --sketch-size, --ttl or --max-rows");
  }
  Connection connection(client);
  const chainring::Table table = connection.client().OpenTable(name);
  if (retention) {
    const chainring::Retention old = table.Settings().retention;
    changes.retention = {flags.admit_after.value_or(old.admit_after), flags.ttl.value_or(old.ttl),
                         flags.max_rows.value_or(old.max_rows),
                         flags.sketch_bytes.value_or(old.sketch_bytes)};
  }
  table.Configure(changes);
  if (client.json) PrintLine(Json::Object({{"table", name}}).text());
}

void RunTableRename(const ClientFlags& client, const std::string& name, const std::string& new_name,
                    bool replace) {
  Connection connection(client);
  connection.client().RenameTable(name, new_name, replace);
  if (client.json) PrintLine(Json::Object({{"renamed", name}, {"table", new_name}}).text());
}

void RunTableDrop(const ClientFlags& client, const std::string& name) {
  Connection connection(client);
  connection.client().DropTable(name);
  if (client.json) PrintLine(Json::Object({{"dropped", name}}).text());
}

}  // namespace cr::cli
