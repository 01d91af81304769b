#include "transport/shared_memory/lender.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cerrno>

namespace cr::transport::shared_memory {
namespace {

// Allocated buffers may never be sent, so they leave part of the heap to payloads that are.
constexpr std::size_t kAllocatedEndMax = kHeapBytes - 2 * Lender::kUnreadBytesMax;
// This bounds the search for a free block.
constexpr std::size_t kBlocksMax = 2 * kLoansMax;
constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which older C libraries do not define.

}  // namespace

Lender::Lender(std::shared_ptr<Region> region, Side sender)
    : region_(std::move(region)),
      counters_(region_->counters(sender)),
      heap_(region_->heap(sender)),
      resident_(region_->resident(sender)) {}

Buffer Lender::Allocate(std::size_t size) {
  if (size < kCopiedBytesMin) return Buffer(size);
  Reclaim();
  Buffer block = TakeBlock(size, kAllocatedEndMax);
  return block.size() > 0 ? std::move(block) : Buffer(size);
}

bool Lender::HasRoom() const { return lent_bytes_ - counters_.borrowed < kUnreadBytesMax; }

std::optional<PayloadReference> Lender::Lend(std::span<const Bytes> pieces, std::size_t size) {
  if (size < kCopiedBytesMin) return std::nullopt;
  Reclaim();
  const auto number =
      static_cast<std::size_t>(std::ranges::find_if(loans_, &Bytes::empty) - loans_.begin());
  if (number == kLoansMax) return std::nullopt;

  std::optional<Bytes> payload = JoinInHeap(pieces);
  if (!payload) {
    const Buffer block = TakeBlock(size, kHeapBytes);
    if (block.size() == 0) return std::nullopt;
    std::byte* out = block.data();
    for (const Bytes& piece : pieces) out = std::copy_n(piece.data(), piece.size(), out);
    payload = block.Share();
  }
  if (number == loans_.size()) loans_.emplace_back();
  loans_[number] = *std::move(payload);
  lent_bytes_ += size;
  return PayloadReference{static_cast<std::uint32_t>(loans_[number].data() - heap_),
                          static_cast<std::uint32_t>(number)};
}

void Lender::Trim() {
  if (resident_.bytes() == 0) return;
  Reclaim();
  const std::size_t in_use = blocks_.empty() ? 0 : blocks_.back().end;
  const std::size_t kept = WholePages(std::max(std::exchange(needed_, 0), in_use));
  if (kept >= resident_.bytes()) return;
  madvise(heap_ + kept, resident_.bytes() - kept, MADV_REMOVE);
  resident_.ShrinkTo(kept);
}

void Lender::Reclaim() {
  for (std::size_t first = 0; first < loans_.size(); first += 64) {
    std::atomic<std::uint64_t>& word = counters_.returned[first / 64];
    if (word.load(std::memory_order_relaxed) == 0) continue;
    for (std::uint64_t bits = word.exchange(0); bits != 0; bits &= bits - 1) {
      const std::size_t number = first + static_cast<std::size_t>(std::countr_zero(bits));
      if (number < loans_.size()) loans_[number] = {};
    }
  }
  std::erase_if(blocks_, [](const Block& block) { return block.buffer.Unshared(); });
}

Buffer Lender::TakeBlock(std::size_t size, std::size_t end_max) {
  if (size > end_max || blocks_.size() >= kBlocksMax) return {};
  const std::size_t length = (size + kCacheLineBytes - 1) & ~(kCacheLineBytes - 1);
  std::size_t offset = 0;
  auto next = blocks_.begin();
  for (; next != blocks_.end() && next->offset - offset < length; ++next) offset = next->end;
  const std::size_t end = offset + length;
  if (end > end_max || !MakeResident(end)) return {};
  needed_ = std::max(needed_, end);
  // Each block has a count of references of its own, and keeps the region mapped.
  const auto owner = std::make_shared<std::shared_ptr<Region>>(region_);
  const Buffer buffer(std::shared_ptr<std::byte>(owner, heap_ + offset), size);
  blocks_.insert(next, {offset, end, buffer});
  return buffer;
}

// One call that faults the pages in is cheaper than a fault for each. It also reports a lack of
// memory, for which a write would raise SIGBUS. Linux before 5.14 does not know the call.
bool Lender::MakeResident(std::size_t end) {
  const std::size_t before = resident_.bytes();
  if (end <= before) return true;
  if (!resident_.GrowTo(WholePages(end))) return false;
  const std::size_t more = resident_.bytes() - before;
  if (madvise(heap_ + before, more, kPopulateWrite) == 0 || errno == EINVAL) return true;
  madvise(heap_ + before, more, MADV_REMOVE);
  resident_.ShrinkTo(before);
  return false;
}

std::optional<Bytes> Lender::JoinInHeap(std::span<const Bytes> pieces) const {
  Bytes joined;
  for (const Bytes& piece : pieces) {
    if (joined.empty()) {
      joined = piece;
    } else if (!piece.empty() && !joined.Absorb(piece)) {
      return std::nullopt;
    }
  }
  const std::uintptr_t offset =
      reinterpret_cast<std::uintptr_t>(joined.data()) - reinterpret_cast<std::uintptr_t>(heap_);
  if (offset >= kHeapBytes || offset % kAlignment != 0) return std::nullopt;
  return joined;
}

}  // namespace cr::transport::shared_memory
