#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "transport/shared_memory/region.h"
#include "transport/stream/shared_payloads.h"

namespace cr::transport::shared_memory {

// Takes payloads from the peer's heap. One that is used in place is returned to the peer when its
// last Bytes is dropped, on any thread.
class Borrower {
 public:
  // Beyond these, payloads are copied, so that what a Node keeps cannot use up the peer's heap.
  static constexpr std::size_t kPinnedBytesMax = kHeapBytes / 2;
  static constexpr std::size_t kPinnedCountMax = kLoansMax / 2;

  Borrower(std::shared_ptr<Region> region, Side sender);

  // See SharedPayloads for these.
  Result<SharedPayloads::Borrowed> Borrow(PayloadReference reference, std::size_t size,
                                          bool in_place);
  void Trim();

 private:
  struct Pins;
  class Pin;

  // Unmaps the rest of the heap's pages from this process. Their contents stay.
  void UnmapFrom(std::size_t offset) const;

  std::shared_ptr<Pins> pins_;
  std::byte* heap_;
  Reservation& resident_;
  std::uint64_t borrowed_bytes_ = 0;
  std::size_t needed_ = 0;  // The highest end of a payload since the last Trim.
};

}  // namespace cr::transport::shared_memory
