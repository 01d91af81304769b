#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "core/base/types.h"
#include "server/rows/block.h"

namespace cr::server {

// The number of a slot. A row keeps its own for as long as it is stored.
using Slot = std::uint32_t;
inline constexpr Slot kNoSlot = ~Slot{0};

// Pages of slots of one size, each a key and then a row of floats, with no padding.
class Slots {
 public:
  explicit Slots(std::size_t row_floats);

  // A freed slot if there is one. Its row is uninitialised. Invalidates addresses, because the
  // first page starts small and grows.
  Slot Add(Key key);
  void Free(Slot slot);

  std::byte* At(Slot slot) const {
    const std::uint64_t page = page_slots_.Quotient(slot);
    return pages_[page].data() + (slot - page * page_slots_.value()) * slot_bytes_;
  }
  static Key KeyAt(const std::byte* address) {
    Key key = 0;
    std::memcpy(&key, address, sizeof(key));
    return key;
  }
  static float* RowAt(std::byte* address) {
    return reinterpret_cast<float*>(address + sizeof(Key));
  }

  std::size_t slot_bytes() const { return slot_bytes_; }
  // How many are in use.
  std::size_t size() const { return size_; }
  // Past the last that was ever used.
  Slot end() const { return end_; }
  bool InUse(Slot slot) const { return (in_use_[slot / 64] >> (slot % 64) & 1) != 0; }
  // The same for the 64 slots from `64 * word`.
  std::uint64_t InUseBits(std::size_t word) const { return in_use_[word]; }

  std::size_t MemoryBytes() const;

 private:
  void Grow();

  std::size_t slot_bytes_;
  Divisor page_slots_;
  std::vector<Block> pages_;
  std::vector<std::uint64_t> in_use_;
  std::size_t capacity_ = 0;
  std::size_t size_ = 0;
  Slot end_ = 0;
  Slot free_ = kNoSlot;  // A free slot holds the number of the next one in place of a key.
};

}  // namespace cr::server
