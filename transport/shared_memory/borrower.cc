#include "transport/shared_memory/borrower.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>

namespace cr::transport::shared_memory {

// Counts the payloads that are in use where they lie. They share it, and may outlive the Borrower.
struct Borrower::Pins {
  Pins(std::shared_ptr<Region> mapped, Side sender)
      : region(std::move(mapped)), counters(region->counters(sender)) {}

  void Return(std::uint32_t number) const {
    counters.returned[number / 64] |= std::uint64_t{1} << number % 64;
  }

  std::shared_ptr<Region> region;
  Counters& counters;
  std::atomic<std::size_t> bytes = 0;
  std::atomic<std::size_t> count = 0;
};

class Borrower::Pin {
 public:
  Pin(std::shared_ptr<Pins> pins, std::uint32_t number, std::size_t size)
      : pins_(std::move(pins)), number_(number), size_(size) {
    pins_->bytes += size_;
    ++pins_->count;
  }
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin() {
    // The parent of a forked child may still be using the payload.
    if (!pins_->region->inherited()) pins_->Return(number_);
    pins_->bytes -= size_;
    --pins_->count;
  }

 private:
  std::shared_ptr<Pins> pins_;
  std::uint32_t number_;
  std::size_t size_;
};

Borrower::Borrower(std::shared_ptr<Region> region, Side sender)
    : pins_(std::make_shared<Pins>(std::move(region), sender)),
      heap_(pins_->region->heap(sender)),
      resident_(pins_->region->resident(sender)) {}

Result<SharedPayloads::Borrowed> Borrower::Borrow(PayloadReference reference, std::size_t size,
                                                  bool in_place) {
  const std::size_t end = reference.offset + size;
  if (end > kHeapBytes || reference.offset % kAlignment != 0 || reference.number >= kLoansMax) {
    return Fail(Code::kDataLoss, "a frame's reference to shared memory is damaged");
  }
  borrowed_bytes_ += size;
  pins_->counters.borrowed = borrowed_bytes_;
  needed_ = std::max(needed_, end);

  const std::byte* const data = heap_ + reference.offset;
  const bool within_quota = resident_.GrowTo(WholePages(end));
  if (in_place && within_quota && pins_->bytes + size <= kPinnedBytesMax &&
      pins_->count < kPinnedCountMax) {
    return SharedPayloads::Borrowed{
        {std::make_shared<Pin>(pins_, reference.number, size), data, size}, true};
  }
  Bytes copy = Bytes::Copy(std::span(data, size));
  pins_->Return(reference.number);
  if (!within_quota) UnmapFrom(resident_.bytes());
  return SharedPayloads::Borrowed{std::move(copy), false};
}

void Borrower::Trim() {
  const std::size_t kept = WholePages(std::exchange(needed_, 0));
  if (kept >= resident_.bytes() || pins_->count > 0) return;
  UnmapFrom(kept);
  resident_.ShrinkTo(kept);
}

void Borrower::UnmapFrom(std::size_t offset) const {
  madvise(heap_ + offset, kHeapBytes - offset, MADV_DONTNEED);
}

}  // namespace cr::transport::shared_memory
