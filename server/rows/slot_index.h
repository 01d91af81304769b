#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/base/types.h"
#include "server/rows/block.h"
#include "server/rows/slots.h"
#include "server/rows/stores.h"

namespace cr::server {

// Finds the slot of a key, given its ring position, for about 8 bytes a key.
//
// It is an extendible hash table. A directory leads to segments of one page, each open-addressed
// in buckets of one cache line. A full segment splits in two, so growth never rehashes more than a
// page at a time, and never needs the old and the new table at once. An entry is 32 bits: a slot
// number, and above it as many bits of the position as fit. Keys are kept only in the slots.
class SlotIndex {
 public:
  // What a batch of keys led to. An absent key has kNoSlot and a null address.
  struct Found {
    std::array<std::uint64_t, kBatchRowsMax> positions;
    std::array<Slot, kBatchRowsMax> slots;
    std::array<std::byte*, kBatchRowsMax> addresses;
    std::size_t absent;
  };

  // `slots` outlives this, and holds the key of every slot in the index.
  explicit SlotIndex(const Slots& slots) : slots_(slots) {}

  // Up to kBatchRowsMax keys, with their cache misses overlapped.
  void FindBatch(std::span<const Key> keys, Found& found) const;
  // The same, and quicker if the guesses, which may be any numbers, are mostly right.
  void FindGuessed(std::span<const Key> keys, const Slot* guesses, Found& found) const;
  Slot Find(Key key, std::uint64_t position) const;

  // The key must be absent.
  void Insert(std::uint64_t position, Slot slot);
  // The slot must be present.
  void Remove(std::uint64_t position, Slot slot);

  std::size_t MemoryBytes() const;

 private:
  struct Bucket;
  struct Segment {
    Segment(std::size_t bucket_count, std::uint32_t slot_bits, std::uint32_t prefix_bits);
    Bucket& bucket(std::uint64_t number) const;
    void Insert(std::uint64_t position, Slot slot);
    void MakeRoomForNumber(Slot slot);

    Block buckets;
    std::uint32_t bucket_mask;
    std::uint32_t slot_mask;  // The bits of an entry that are its slot.
    std::uint32_t depth;      // How many top bits of Route() its keys share.
    std::uint32_t size = 0;
  };

  std::uint32_t SegmentOf(std::uint64_t position) const;
  // Searches again for each key that has no address, or that of another key.
  void Confirm(std::span<const Key> keys, Found& found) const;
  // Makes room in the segment of that position.
  void Grow(std::uint64_t position);

  const Slots& slots_;
  std::vector<Segment> segments_;
  std::vector<std::uint32_t> directory_;  // Segments, by the top `depth_` bits of Route().
  std::uint32_t depth_ = 0;
  std::size_t bucket_bytes_ = 0;
};

}  // namespace cr::server
