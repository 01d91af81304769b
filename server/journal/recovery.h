#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/types.h"
#include "storage/delta_log.h"
#include "storage/disk.h"

namespace cr::server {

struct StoredLane;

struct StartOptions {
  std::uint32_t lanes = 1;
  std::string boot_id;
  DiskId disk_if_new{};
  StartId start{};           // Random.
  bool from_backup = false;  // An operator says that the store is an old copy.
};

// Begins a new incarnation of the server whose store this is, and loads its arcs for its lanes.
// Damaged arcs are loaded as incomplete, to be copied again. Blocks.
Result<std::vector<std::shared_ptr<StoredLane>>> LoadStore(storage::Disk& disk,
                                                           storage::DeltaLogs& logs,
                                                           const StartOptions& options);

// Records that the store has all that the server ever acknowledged, unless a write has failed.
// Blocks.
Status MarkCleanStop(storage::Disk& disk, storage::DeltaLogs& logs);

}  // namespace cr::server
