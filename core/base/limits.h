#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/base/types.h"

namespace cr {

// The version goes up when a change of frames or messages would mislead an older peer.
inline constexpr std::uint32_t kProtocolVersion = 2;

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;

inline constexpr std::uint32_t kArcsMax = 16384;
inline constexpr std::uint32_t kReplicasMax = 16;
inline constexpr std::uint32_t kLanesMax = 256;
inline constexpr std::uint32_t kDimMax = 1 << 20;
inline constexpr std::uint64_t kDenseFloatsMax = std::uint64_t{1} << 40;
inline constexpr std::size_t kNameBytesMax = 255;
inline constexpr std::size_t kAttributeBytesMax = 256 * kKiB;  // For all of a table's attributes.
inline constexpr std::size_t kTablesMax = 4096;
inline constexpr std::size_t kSessionsMax = 65536;

// A receiver ends a connection that announces more than these.
inline constexpr std::size_t kHeaderBytesMax = 32 * kMiB;
inline constexpr std::size_t kPayloadBytesMax = 32 * kMiB;
// A sender starts a new frame once a payload, or the values that a frame asks for, reach this.
inline constexpr std::size_t kPayloadBytesTarget = kMiB;
// A sender also starts a new frame once a header lists this many slices or chain messages.
inline constexpr int kItemsPerFrameMax = 4096;

// The most keys and values that a worker puts in one slice, unless a single row is larger.
constexpr std::size_t SliceBytesMax(std::uint32_t arcs) {
  return std::clamp(32 * kMiB / arcs, 16 * kKiB, 512 * kKiB);
}
// A worker's credit for one table on one arc, once for pushes and once for pulls. Credit is kept
// by arc so that a stalled arc holds up no other. One slice may always be in flight.
constexpr std::size_t CreditBytes(std::uint32_t arcs) { return 4 * SliceBytesMax(arcs); }
inline constexpr std::size_t kCreditSlices = 128;

// Every connection is pinged this often, and state machines are ticked this often.
inline constexpr Duration kPingInterval = std::chrono::milliseconds(100);
inline constexpr Duration kTickInterval = std::chrono::milliseconds(10);

}  // namespace cr
