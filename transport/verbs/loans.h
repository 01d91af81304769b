#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "core/base/arena.h"
#include "core/base/bytes.h"
#include "core/base/limits.h"
#include "transport/stream/send_queue.h"

namespace cr::transport {

// A contiguous range of the sender's registered memory. A kLoan message lists the extents of one
// frame.
struct Extent {
  std::uint64_t address;
  std::uint32_t size;
  std::uint32_t key;
};
static_assert(sizeof(Extent) == 16);

// An arena, as it is registered with one device.
struct Region {
  Arena* arena;
  std::uint64_t address;  // The device's address for the arena's first byte.
  std::uint32_t local_key;
  std::uint32_t remote_key;

  std::uint64_t AddressOf(const std::byte* place) const {
    return address + (place - arena->data());
  }
};

// Lends bulk frames to the peer, which fetches them by RDMA READ, and keeps their memory from reuse
// until then. Makes no verbs calls.
class Loans {
 public:
  // A smaller piece is cheaper to copy next to its neighbours than to fetch by itself.
  static constexpr std::size_t kLentBytesMin = 2 * kKiB;
  static constexpr std::size_t kExtentsMax = 255;  // This many fit the smallest slot.

  // Takes the bulk frame at which `reader` stands, to be offered in the message of this `number`.
  // Pieces that are small or lie outside the arena are first copied into it. If the arena is too
  // full for that, Lend returns no extents and leaves `reader` as it was.
  std::vector<Extent> Lend(SendQueue::Reader& reader, const Region& region, std::uint64_t number);
  // Releases the loans of all messages before `number`, which the peer is done with.
  void OnReturned(std::uint64_t number);

  bool empty() const { return loans_.empty(); }

 private:
  struct Loan {
    std::uint64_t number;
    std::vector<Bytes> runs;
  };

  std::deque<Loan> loans_;
};

}  // namespace cr::transport
