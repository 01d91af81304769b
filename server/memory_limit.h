#pragma once

#include <cstdint>

#include "core/base/status.h"
#include "server/lane/lane.h"

namespace cr::server {

// Has the lanes of this process keep it within `limit` bytes of resident memory: gives them a
// gauge, and scales what they may hold besides rows. Fails if the limit leaves no room for any row.
Status LimitMemory(std::uint64_t limit, std::uint32_t lanes, LaneOptions& options);
// For the store of a server with that limit, or with none if it is 0.
std::size_t DiskBufferBytes(std::uint64_t limit);

}  // namespace cr::server
