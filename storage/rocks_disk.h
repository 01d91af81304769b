#pragma once

#include <memory>
#include <string>

#include "core/base/status.h"
#include "storage/disk.h"

namespace cr::storage {

// Goes up with any change to what a folder holds. Older stores must then be migrated on opening.
inline constexpr std::uint32_t kStoreFormatVersion = 2;

inline constexpr std::size_t kBufferBytes = std::size_t{8} << 20;

enum class Role { kManager, kServer };

// Opens the store in `dir`, creating both if need be, and locks it until destruction, which waits
// for the writes in progress. Refuses a folder that is locked, is of the other role or of an
// unknown format version, or holds other things; kDataLoss if it is too damaged to open. A folder
// of an earlier version is first marked as of this one, and every store is closed to other users.
// Writing takes memory for about eight times `buffer_bytes`.
Result<std::unique_ptr<Disk>> OpenRocksDisk(const std::string& dir, Role role,
                                            std::size_t buffer_bytes = kBufferBytes);

// Names this boot of this machine. Writes that were not synced survive only while it is the same.
// Empty if it cannot be known.
std::string BootId();

}  // namespace cr::storage
