#pragma once

#include <string>
#include <vector>

#include <chainring/chainring.h>

#include "worker/backup/formats/snapshot_folder.h"
#include "worker/backup/task.h"

namespace cr::backup {

// Client::Restore in steps, for a caller that wants the files checked before it starts a cluster.
class Restore {
 public:
  // Reads the manifest and chooses the tables, as in RestoreOptions. `task` must outlive this.
  Restore(const Task& task, const std::string& folder, const std::vector<std::string>& tables,
          const std::string& new_name, bool replace);

  // Throws if the cluster has a table with one of the chosen names, and is not to lose it.
  void CheckNames(const chainring::Client& client) const;
  // Reads every file against its checksum, unless that has been done.
  void CheckFiles();
  // Makes both checks, and then brings all chosen tables into use, or none.
  chainring::SnapshotInfo Into(const chainring::Client& client);

 private:
  void ReadAll(chainring::TransferProgress::Step step, SnapshotReader::Visitor visit) const;

  const Task& task_;
  const SnapshotReader reader_;
  const TableSpecs tables_;  // By their ids in the snapshot, under the names that they will have.
  const bool replace_;
  bool files_checked_ = false;
};

}  // namespace cr::backup
