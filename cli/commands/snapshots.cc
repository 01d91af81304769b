// The commands that save all of a cluster's tables, and bring them back.
#include <array>
#include <ctime>

#include "cli/cluster/connection.h"
#include "cli/commands/transfers.h"
#include "cli/output/json.h"
#include "learn/text/text.h"
#include "worker/backup/formats/messages.h"
#include "worker/backup/restore.h"

namespace cr::cli {
namespace {

Json JsonNames(const std::vector<std::string>& names) {
  return Json::Array({names.begin(), names.end()});
}

std::string UtcTime(std::time_t seconds) {
  std::tm parts{};
  std::array<char, 64> text{};
  if (gmtime_r(&seconds, &parts) != nullptr) strftime(text.data(), text.size(), "%FT%TZ", &parts);
  return text.data();
}

}  // namespace

void RunSnapshot(const ClientFlags& client, const std::string& folder) {
  Connection connection(Interruptible(client));
  PrepareToTransfer();
  ProgressLine progress;
  const chainring::SnapshotInfo saved =
      connection.client().Snapshot(folder, {.observer = CommandTask(progress).observer});
  progress.Clear();
  Announce(client.json ? Json::Object({{"folder", folder},
                                       {"tables", JsonNames(saved.tables)},
                                       {"began", UtcTime(saved.began)},
                                       {"bytes", saved.bytes}})
                             .text()
                       : fmt::format("saved {} in {}: {}", backup::DescribeTables(saved.tables),
                                     learn::Printable(folder), Counted(saved.bytes, "byte")));
}

void RunRestore(const ClientFlags& client, const std::string& folder, const RestoreFlags& flags) {
  ProgressLine progress;
  const backup::Task task = CommandTask(progress);
  backup::Restore restore(task, folder, flags.tables, flags.as, flags.replace);
  // Connecting to a folder may create a cluster there, which a damaged snapshot must not cause.
  if (!client.dir.empty()) restore.CheckFiles();
  progress.Clear();
  Connection connection(Interruptible(client), Connection::IfNoCluster::kCreate);
  PrepareToTransfer();
  const chainring::SnapshotInfo restored = restore.Into(connection.client());
  progress.Clear();
  const std::string began = UtcTime(restored.began);
  Announce(
      client.json
          ? Json::Object(
                {{"folder", folder}, {"tables", JsonNames(restored.tables)}, {"began", began}})
                .text()
          : fmt::format("restored {} as of {}", backup::DescribeTables(restored.tables), began));
}

}  // namespace cr::cli
