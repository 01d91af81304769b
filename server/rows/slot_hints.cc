#include "server/rows/slot_hints.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "server/rows/stores.h"

namespace cr::server {
namespace {

constexpr int kBatchBits = 13;
constexpr std::size_t kRingSlots = std::size_t{1} << 16;

struct Hints {
  struct Batch {
    std::uint64_t tag = 0;
    std::uint64_t start = 0;  // In all the slots ever noted.
  };

  Batch& BatchOf(std::uint64_t tag) { return batches[tag >> (64 - kBatchBits)]; }

  std::array<Batch, 1 << kBatchBits> batches;
  // A batch that begins near the end runs over it, and not round.
  std::array<Slot, kRingSlots + kBatchRowsMax> ring{};
  std::uint64_t noted = 0;
};

thread_local std::unique_ptr<Hints> hints;

std::uint64_t TagOf(const void* owner, std::span<const Key> keys) {
  const std::uint64_t start = reinterpret_cast<std::uintptr_t>(owner) + keys.size();
  return MixKey(MixKey(start ^ keys.front()) ^ keys.back());
}

}  // namespace

void NoteSlots(const void* owner, std::span<const Key> keys, const Slot* slots) {
  if (hints == nullptr) hints = std::make_unique<Hints>();
  Hints& mine = *hints;
  const std::uint64_t tag = TagOf(owner, keys);
  mine.BatchOf(tag) = {tag, mine.noted};
  std::copy_n(slots, keys.size(), &mine.ring[mine.noted % kRingSlots]);
  mine.noted += keys.size();
}

const Slot* GuessSlots(const void* owner, std::span<const Key> keys) {
  if (hints == nullptr) return nullptr;
  const std::uint64_t tag = TagOf(owner, keys);
  const Hints::Batch batch = hints->BatchOf(tag);
  if (batch.tag != tag || hints->noted - batch.start > kRingSlots) return nullptr;
  return &hints->ring[batch.start % kRingSlots];
}

}  // namespace cr::server
