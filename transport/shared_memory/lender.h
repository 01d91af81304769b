#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/base/bytes.h"
#include "transport/shared_memory/region.h"
#include "transport/stream/shared_payloads.h"

namespace cr::transport::shared_memory {

// Manages the heap from which one end lends payloads. All its records are in private memory. A
// block is free once no Buffer or Bytes refers to it, so any thread, or a forked child, may drop
// those without a lock.
class Lender {
 public:
  // A smaller payload is not copied to the heap, since the ring carries it as cheaply.
  static constexpr std::size_t kCopiedBytesMin = 4 * kKiB;
  // Like a socket's buffer, this bounds what has left the backlog without being read.
  static constexpr std::size_t kUnreadBytesMax = 4 * kMiB;

  Lender(std::shared_ptr<Region> region, Side sender);

  // See SharedPayloads for these.
  Buffer Allocate(std::size_t size);
  bool HasRoom() const;
  std::optional<PayloadReference> Lend(std::span<const Bytes> pieces, std::size_t size);
  void Trim();

 private:
  struct Block {
    std::size_t offset;
    std::size_t end;
    Buffer buffer;
  };

  // Forgets the loans that the peer has returned, and the blocks that nothing refers to.
  void Reclaim();
  // Returns the lowest free block that ends within `end_max`, which is the likeliest to be cached,
  // or an empty Buffer.
  Buffer TakeBlock(std::size_t size, std::size_t end_max);
  bool MakeResident(std::size_t end);
  // Returns the pieces as one, if they lie in the heap in a row and aligned.
  std::optional<Bytes> JoinInHeap(std::span<const Bytes> pieces) const;

  std::shared_ptr<Region> region_;
  Counters& counters_;
  std::byte* heap_;
  Reservation& resident_;
  std::vector<Block> blocks_;  // In the order of their offsets.
  std::vector<Bytes> loans_;   // By number. A free number has no bytes.
  std::uint64_t lent_bytes_ = 0;
  std::size_t needed_ = 0;  // The highest end of a block that was taken since the last Trim.
};

}  // namespace cr::transport::shared_memory
