#pragma once

#include <cstdint>
#include <ctime>
#include <functional>
#include <optional>
#include <string>
#include <vector>

// The options and results of Client::Snapshot, Client::Restore, Client::ImportTable and
// Table::Export.
namespace chainring {

struct TransferProgress {
  // Saving counts arcs, checking and loading count bytes, and the other steps count rows.
  enum class Step { kSaving, kChecking, kLoading, kExporting, kImporting };

  Step step = Step::kSaving;
  std::uint64_t done = 0;
  std::uint64_t total = 0;  // Zero if unknown.
};

// Both functions are optional, and run on the thread that made the call.
struct TransferObserver {
  std::function<void(const TransferProgress& progress)> progress;
  // Takes remarks that are not failures, such as that a table was dropped during the snapshot.
  // Without this function, they are logged as warnings.
  std::function<void(const std::string& remark)> note;
};

struct SnapshotOptions {
  TransferObserver observer;
};

struct RestoreOptions {
  std::vector<std::string> tables;  // Empty means every table of the snapshot.
  std::string new_name;             // For a restore of exactly one table.
  TransferObserver observer;
  bool replace = false;  // Replaces the tables that have those names, as Client::RenameTable does.
};

struct SnapshotInfo {
  std::vector<std::string> tables;  // The tables that were saved, or restored.
  std::time_t began = 0;            // The snapshot holds every write acknowledged before this time.
  std::uint64_t bytes = 0;          // Of all rows in the folder.
};

struct ExportOptions {
  // The token of an earlier export. The file then holds only the rows changed or deleted since.
  std::optional<std::string> since;
  // Whether to give a token. For that the servers track the table's changes from now on, which
  // takes memory and slows pushes.
  bool token = true;
  TransferObserver observer;
};

struct ExportResult {
  std::optional<std::string> token;
  std::uint64_t rows = 0;
  std::uint64_t deleted = 0;
};

struct ImportOptions {
  bool merge = false;  // Keeps the table's rows that do not come from the export.
  TransferObserver observer;
};

struct ImportResult {
  bool created = false;
  std::uint64_t rows = 0;
  std::uint64_t deleted = 0;  // Keys that the file lists as deleted.
  std::uint64_t removed = 0;  // Rows that are gone because a full export lacks them.
};

}  // namespace chainring
