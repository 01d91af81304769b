#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "storage/delta_log.h"

namespace cr::storage {

inline constexpr std::size_t kLogFileBytes = std::size_t{32} << 20;

// The logs of the store in `dir`, which the caller keeps locked. Each lane has a thread that writes
// and syncs its records in groups, and a folder:
//
//   deltas/<lane>/PROGRESS   which records were dropped, reported as written, and synced
//   deltas/<lane>/<n>        a LogFile of up to about `file_bytes`, in use or waiting for reuse
//
// Destruction waits for the writes in progress.
std::unique_ptr<DeltaLogs> OpenFileLogs(const std::string& dir,
                                        std::size_t file_bytes = kLogFileBytes);

}  // namespace cr::storage
