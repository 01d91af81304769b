#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/base/limits.h"

// The memory that the two ends of a connection share. Each end sends through a ring of bytes, which
// carries frames, and a heap, which holds the large payloads that those frames refer to. The peer
// can write to all of it at any time, so each value is loaded once and then checked.
namespace cr::transport::shared_memory {

// Every part starts at a multiple of this, which is the largest usual size of a page.
inline constexpr std::size_t kPartAlignment = 64 * kKiB;
inline constexpr std::size_t kRingBytes = 64 * kKiB;
inline constexpr std::size_t kHeapBytes = 32 * kMiB;
inline constexpr std::size_t kLoansMax = 256;
inline constexpr std::size_t kCacheLineBytes = 64;

enum class Side : std::size_t { kConnecting = 0, kAccepting = 1 };
constexpr Side Opposite(Side side) {
  return side == Side::kConnecting ? Side::kAccepting : Side::kConnecting;
}

// The bits of Counters::wake_for.
inline constexpr std::uint32_t kWakeForData = 1;
inline constexpr std::uint32_t kWakeForRoom = 2;

// The state of what one end sends. Fields that change at different times have separate cache lines.
struct Counters {
  // The sender counts the bytes that it has put in the ring.
  alignas(kCacheLineBytes) std::atomic<std::uint64_t> written;
  // The byte with this count lies at the start of the ring. The sender moves the origin whenever
  // the ring is empty, so that light traffic touches only one page.
  std::atomic<std::uint64_t> origin;
  // The receiver counts the bytes that it has taken from the ring, and those from the heap.
  alignas(kCacheLineBytes) std::atomic<std::uint64_t> read;
  std::atomic<std::uint64_t> borrowed;
  // The receiver sets a bit for each payload that it no longer needs, and the sender clears it.
  alignas(kCacheLineBytes) std::array<std::atomic<std::uint64_t>, kLoansMax / 64> returned;
  // The sender sets this before it sleeps. Its peer clears it, and wakes the sender.
  alignas(kCacheLineBytes) std::atomic<std::uint32_t> wake_for;
};
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

constexpr std::size_t CountersOffset(Side side) {
  return static_cast<std::size_t>(side) * sizeof(Counters);
}
constexpr std::size_t RingOffset(Side side) {
  return kPartAlignment + static_cast<std::size_t>(side) * kRingBytes;
}
constexpr std::size_t HeapOffset(Side side) {
  return kPartAlignment + 2 * kRingBytes + static_cast<std::size_t>(side) * kHeapBytes;
}
inline constexpr std::size_t kRegionBytes = HeapOffset(Side::kAccepting) + kHeapBytes;

}  // namespace cr::transport::shared_memory
