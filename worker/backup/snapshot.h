#pragma once

#include <string>

#include <chainring/chainring.h>

#include "worker/backup/task.h"

namespace cr::backup {

// Client::Snapshot.
chainring::SnapshotInfo SaveSnapshot(const Task& task, const chainring::Client& client,
                                     const std::string& folder);

}  // namespace cr::backup
