#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/commands/commands.h"
#include "cli/output/terminal.h"
#include "worker/backup/formats/token.h"
#include "worker/backup/task.h"

// The commands of docs/snapshots.md. They fail as those in cli/commands/commands.h do.
namespace cr::cli {

void RunSnapshot(const ClientFlags& client, const std::string& folder);

struct RestoreFlags {
  std::vector<std::string> tables;  // None: all.
  std::string as;
  bool replace = false;
};
void RunRestore(const ClientFlags& client, const std::string& folder, const RestoreFlags& flags);

struct ExportFlags {
  std::string file;
  std::optional<backup::Token> since;
  bool no_token = false;
  bool stop_tracking = false;
};
void RunExport(const ClientFlags& client, const std::string& table, const ExportFlags& flags);

struct ImportFlags {
  bool merge = false;  // Rows that do not come from the export stay.
  std::string encoding;
};
void RunImport(const ClientFlags& client, const std::string& table, const std::string& file,
               const ImportFlags& flags);

// From now on a signal to stop, or a file that grows past its limit, is an error like any other.
void PrepareToTransfer();
// The flags of a client whose waits end at a signal to stop.
ClientFlags Interruptible(ClientFlags flags);
// Shows progress on `line`, which must outlive the task, and names options as flags.
backup::Task CommandTask(ProgressLine& line);

}  // namespace cr::cli
