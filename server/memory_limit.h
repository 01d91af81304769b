#pragma once

#include <cstdint>

#include "core/base/status.h"
#include "server/lane/lane.h"

namespace cr::server {

// Sets `options` so that the lanes keep this process within `limit` bytes of resident memory: gives
// them a gauge, and scales their buffers. Fails if the limit leaves no memory for rows.
Status LimitMemory(std::uint64_t limit, std::uint32_t lanes, LaneOptions& options);
// The size of the store's write buffers under that limit. A limit of 0 means none.
std::size_t DiskBufferBytes(std::uint64_t limit);

}  // namespace cr::server
