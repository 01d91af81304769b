#include "worker/backup/snapshot.h"

#include <ctime>

#include "core/map/job_positions.h"
#include "worker/api/transfer.h"
#include "worker/backup/formats/messages.h"
#include "worker/backup/formats/snapshot_folder.h"

namespace cr::backup {
namespace {

// Stores the rows of the tables that existed when the snapshot began.
class Recorder final : public worker::CaptureSink {
 public:
  Recorder(const Task& task, SnapshotWriter& writer, const TableSpecs& tables, std::uint32_t arcs)
      : task_(task), writer_(writer), tables_(tables), arcs_(arcs) {}

  void Begin(ArcId arc) override { writer_.Begin(arc); }
  void Add(ArcId arc, TableId table, const worker::Page& page) override {
    task_.ThrowIfInterrupted();
    if (tables_.contains(table)) writer_.Add(arc, table, page);
  }
  void End(ArcId arc) override {
    writer_.End(arc);
    task_.Report({chainring::TransferProgress::Step::kSaving, ++ended_, arcs_});
  }

 private:
  const Task& task_;
  SnapshotWriter& writer_;
  const TableSpecs& tables_;
  const std::uint32_t arcs_;
  std::uint32_t ended_ = 0;
};

Manifest Save(const Task& task, const chainring::Client& client, SnapshotWriter& writer) {
  // The progress of jobs is read before any row. Read later, it could mark a chunk as done whose
  // updates the rows lack.
  Manifest manifest{std::time(nullptr)};
  const ClusterMap before = worker::CurrentMap(client);
  for (const auto& [id, table] : before.tables) {
    if (!table.spec.staged() && !IsPositionsTable(table.spec.name))
      manifest.tables[id] = table.spec;
  }
  Recorder recorder(task, writer, manifest.tables, before.settings().arcs);
  worker::CaptureArcs(client, recorder);
  const ClusterMap after = worker::CurrentMap(client);
  worker::CheckNoRollback(before.root.rollback, after.root.rollback, "snapshot");
  std::erase_if(manifest.tables, [&](const auto& table) {
    if (after.Find(table.first) != nullptr) return false;
    task.Note(fmt::format("table '{}' was dropped meanwhile, and is left out", table.second.name));
    return true;
  });
  for (const auto& [id, input] : before.inputs) {
    if (manifest.tables.contains(input.table)) manifest.inputs.push_back(input);
  }
  writer.Finish(manifest, [&] { task.ThrowIfInterrupted(); });
  return manifest;
}

}  // namespace

chainring::SnapshotInfo SaveSnapshot(const Task& task, const chainring::Client& client,
                                     const std::string& folder) {
  SnapshotWriter writer(folder);
  try {
    const Manifest manifest = Save(task, client, writer);
    return {NamesOf(manifest.tables), manifest.began, manifest.bytes()};
  } catch (const chainring::Error& error) {
    task.Fail(error, "no snapshot was made");
  }
}

}  // namespace cr::backup
