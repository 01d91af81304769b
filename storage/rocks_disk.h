#pragma once

#include <memory>
#include <string>

#include "core/base/status.h"
#include "storage/disk.h"
#include "storage/migration.h"

namespace cr::storage {

// Raise this with any change to what a folder holds, and add a MigrationStep for records that must
// be rewritten. An earlier release then refuses the folder, where it would have misread it.
inline constexpr std::uint32_t kStoreFormatVersion = 2;

inline constexpr std::size_t kBufferBytes = std::size_t{4} << 20;
inline constexpr std::size_t kColdCacheBytes = std::size_t{64} << 20;

enum class Role { kManager, kServer };

// Opens the store in `dir`, creating both if need be, and locks it until destruction, which waits
// for the writes in progress. Refuses a folder that is locked, is of the other role or of an
// unknown format version, or holds other things. Fails with kDataLoss if the store is too damaged
// to open. A store of an earlier version first goes through `migrations`, which must be all those
// of its role. Every store is closed to other users. Writing takes memory for about four times
// `buffer_bytes`, and reading cold rows up to `cold_cache_bytes`.
Result<std::unique_ptr<Disk>> OpenRocksDisk(const std::string& dir, Role role,
                                            std::size_t buffer_bytes = kBufferBytes,
                                            std::span<const MigrationStep> migrations = {},
                                            std::size_t cold_cache_bytes = kColdCacheBytes);

// Names this boot of this machine. Writes that were not synced survive only while the name stays
// the same. The name is empty if the system does not give one.
std::string BootId();

}  // namespace cr::storage
