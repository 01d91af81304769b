// The commands that save a cluster's tables whole, and bring them back.
#include <csignal>
#include <ctime>

#include "cli/cluster/connection.h"
#include "cli/commands/transfers.h"
#include "cli/output/errors.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "cli/transfer/snapshot_folder.h"
#include "learn/text/text.h"
#include "worker/api/interruption.h"
#include "worker/api/transfer.h"

namespace cr::cli {
namespace {

constexpr const char* kStopped = "got a signal to stop";

using Tables = std::map<TableId, TableSpec>;

std::vector<std::string> NamesOf(const Tables& tables) {
  std::vector<std::string> names;
  names.reserve(tables.size());
  for (const auto& [id, spec] : tables) names.push_back(spec.name);
  return names;
}

Json JsonNames(const Tables& tables) {
  const std::vector<std::string> names = NamesOf(tables);
  return Json::Array({names.begin(), names.end()});
}

std::string Summary(const Tables& tables) {
  if (tables.empty()) return "no tables";
  return fmt::format("{} ({})", Counted(tables.size(), "table"), learn::Listed(NamesOf(tables)));
}

std::string UtcTime(std::time_t seconds) {
  std::tm parts{};
  std::array<char, 64> text{};
  if (gmtime_r(&seconds, &parts) != nullptr) strftime(text.data(), text.size(), "%FT%TZ", &parts);
  return text.data();
}

// Stores the rows of the tables that there were at the start.
class Recorder final : public worker::CaptureSink {
 public:
  Recorder(SnapshotWriter& writer, const Tables& tables, std::uint32_t arcs)
      : writer_(writer), tables_(tables), arcs_(arcs) {}

  void Begin(ArcId arc) override { writer_.Begin(arc); }
  void Add(ArcId arc, TableId table, const worker::Page& page) override {
    ThrowIfStopped();
    if (tables_.contains(table)) writer_.Add(arc, table, page);
  }
  void End(ArcId arc) override {
    writer_.End(arc);
    ++ended_;
    progress_.Show("saving", static_cast<double>(ended_) / arcs_,
                   fmt::format("{} of {}", ended_, Counted(arcs_, "arc")));
  }

 private:
  SnapshotWriter& writer_;
  const Tables& tables_;
  const std::uint32_t arcs_;
  std::uint32_t ended_ = 0;
  ProgressLine progress_;
};

Manifest Save(const chainring::Client& client, SnapshotWriter& writer) {
  // Jobs' progress is read before any row, so that it claims nothing that the rows lack.
  Manifest manifest{std::time(nullptr)};
  const ClusterMap before = worker::CurrentMap(client);
  for (const auto& [id, table] : before.tables) {
    if (!table.spec.staged()) manifest.tables[id] = table.spec;
  }
  {
    Recorder recorder(writer, manifest.tables, before.settings().arcs);
    worker::CaptureArcs(client, recorder);
  }
  const ClusterMap after = worker::CurrentMap(client);
  worker::CheckNoRollback(before.root.rollback, after.root.rollback, "snapshot");
  std::erase_if(manifest.tables, [&](const auto& table) {
    if (after.Find(table.first) != nullptr) return false;
    Note(fmt::format("table '{}' was dropped meanwhile, and is left out", table.second.name));
    return true;
  });
  for (const auto& [id, input] : before.inputs) {
    if (manifest.tables.contains(input.table)) manifest.inputs.push_back(input);
  }
  writer.Finish(manifest, ThrowIfStopped);
  return manifest;
}

// By their ids in the snapshot, under the names that they are to have.
Tables Choose(const Tables& saved, const RestoreFlags& flags) {
  Tables chosen = flags.tables.empty() ? saved : Tables();
  for (const std::string& name : flags.tables) {
    const auto found = std::find_if(saved.begin(), saved.end(),
                                    [&](const auto& table) { return table.second.name == name; });
    if (found == saved.end()) {
      throw BadUsage("the snapshot has no table {}; it has {}", learn::Quoted(name),
                     Summary(saved));
    }
    chosen.insert(*found);
  }
  if (flags.as.empty()) return chosen;
  if (chosen.size() != 1) {
    throw BadUsage("--as names one table, so choose one with --table; the snapshot has {}",
                   Summary(saved));
  }
  OrThrow(CheckName("table", flags.as));
  chosen.begin()->second.name = flags.as;
  return chosen;
}

void RefuseTakenNames(const ClusterMap& map, const Tables& tables) {
  for (const auto& [id, spec] : tables) {
    if (map.TableNamed(spec.name) == TableId{}) continue;
    throw BadUsage(
        "table '{}' already exists, so nothing was restored; drop it, or choose tables with "
        "--table "
        "and another name with --as",
        spec.name);
  }
}

void ReadAll(const SnapshotReader& reader, std::string_view label, SnapshotReader::Visitor visit) {
  ProgressLine progress;
  const auto total = static_cast<double>(reader.manifest().bytes());
  std::uint64_t bytes = 0;
  reader.Read([&](TableId table, const worker::Page& page) {
    ThrowIfStopped();
    visit(table, page);
    // Redrawn for each megabyte.
    if (const auto old = std::exchange(bytes, bytes + page.bytes.size());
        old >> 20 != bytes >> 20) {
      progress.Show(label, static_cast<double>(bytes) / total, Grouped(bytes >> 20) + " MiB");
    }
  });
}

// Returns the jobs' progress, as it is to be published.
std::vector<InputInfo> Load(const SnapshotReader& reader, const Tables& tables,
                            worker::Loader& loader) {
  std::map<TableId, TableId> staged;
  for (const auto& [id, spec] : tables) staged[id] = loader.Stage(spec);
  ReadAll(reader, "loading", [&](TableId table, const worker::Page& page) {
    if (const auto to = staged.find(table); to != staged.end()) loader.Load(to->second, page);
  });
  loader.Flush();
  ThrowIfStopped();
  std::vector<InputInfo> inputs;
  for (InputInfo input : reader.manifest().inputs) {
    if (!staged.contains(input.table)) continue;
    input.table = staged[input.table];
    for (InputInfo::Lease& lease : input.open) lease.worker = {};
    inputs.push_back(std::move(input));
  }
  return inputs;
}

}  // namespace

void PrepareToTransfer() {
  CatchStopSignals(SecondSignal::kKills);
  worker::interrupted = [] { return StopRequested().load(); };
  std::signal(SIGXFSZ, SIG_IGN);
}

void ThrowIfStopped() {
  if (StopRequested()) throw Failure("{}", kStopped);
}

std::string CauseOf(const std::exception& error) {
  return StopRequested() ? kStopped : error.what();
}

void RunSnapshot(const ClientFlags& client, const std::string& folder) {
  Connection connection(client);
  PrepareToTransfer();
  SnapshotWriter writer(folder);
  Manifest manifest;
  try {
    manifest = Save(connection.client(), writer);
  } catch (const chainring::Error& error) {
    throw Failure("{}; no snapshot was made", CauseOf(error));
  }
  Announce(client.json ? Json::Object({{"folder", folder},
                                       {"tables", JsonNames(manifest.tables)},
                                       {"began", UtcTime(manifest.began)},
                                       {"bytes", manifest.bytes()}})
                             .text()
                       : fmt::format("saved {} in {}: {}", Summary(manifest.tables),
                                     learn::Printable(folder), Counted(manifest.bytes(), "byte")));
}

void RunRestore(const ClientFlags& client, const std::string& folder, const RestoreFlags& flags) {
  const SnapshotReader reader(folder);
  const Tables tables = Choose(reader.manifest().tables, flags);
  // A name that is taken is told before the long read. But to connect to a folder may make a
  // cluster there, which a damaged snapshot must not.
  std::optional<Connection> connection;
  const auto connect = [&] {
    connection.emplace(client, Connection::IfNoCluster::kCreate);
    RefuseTakenNames(worker::CurrentMap(connection->client()), tables);
  };
  if (client.dir.empty()) connect();
  ReadAll(reader, "checking", [](TableId, const worker::Page&) {});
  if (!connection) connect();

  PrepareToTransfer();
  worker::Loader loader(connection->client());
  std::vector<InputInfo> inputs;
  try {
    inputs = Load(reader, tables, loader);
  } catch (const chainring::Error& error) {
    throw Failure("{}; nothing was restored", CauseOf(error));
  }
  loader.Publish(inputs);

  for (const auto& [id, spec] : tables) {
    if (spec.retention.ttl == Duration{}) continue;
    Note(fmt::format("table '{}' keeps its ttl: rows that are not pushed for {:g} s are deleted",
                     spec.name, chainring::Seconds(spec.retention.ttl).count()));
  }
  const std::string began = UtcTime(reader.manifest().began);
  Announce(client.json
               ? Json::Object({{"folder", folder}, {"tables", JsonNames(tables)}, {"began", began}})
                     .text()
               : fmt::format("restored {} as of {}", Summary(tables), began));
}

}  // namespace cr::cli
