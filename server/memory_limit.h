#pragma once

#include <cstdint>

#include "core/base/status.h"
#include "server/lane/lane.h"
#include "storage/cold_store.h"

// Keeps this process within `limit` bytes of resident memory. A limit of 0 means none.
namespace cr::server {

// Scales the buffers of the process and of its lanes. Fails if the limit leaves no memory for rows.
Status LimitBuffers(std::uint64_t limit, std::uint32_t lanes, Tuning& tuning);
// The sizes of the store's write buffers, and of its cache for cold rows.
std::size_t DiskBufferBytes(std::uint64_t limit);
std::size_t ColdCacheBytes(std::uint64_t limit);

// The gauge may be called only while `cold` lasts.
MemoryGauge MakeMemoryGauge(std::uint64_t limit, const storage::ColdStore& cold);

}  // namespace cr::server
