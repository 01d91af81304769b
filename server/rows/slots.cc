#include "server/rows/slots.h"

#include <algorithm>
#include <utility>

#include "core/base/check.h"

namespace cr::server {

Slots::Slots(std::size_t row_floats)
    : slot_bytes_(sizeof(Key) + row_floats * sizeof(float)),
      page_slots_(std::max<std::size_t>(kPageBytes / slot_bytes_, 1)) {}

Slot Slots::Add(Key key) {
  Slot slot = free_;
  if (slot != kNoSlot) {
    free_ = static_cast<Slot>(KeyAt(At(slot)));
  } else {
    CR_CHECK(end_ != kNoSlot);
    if (end_ == capacity_) Grow();
    slot = end_++;
  }
  std::memcpy(At(slot), &key, sizeof(key));
  in_use_[slot / 64] |= std::uint64_t{1} << (slot % 64);
  ++size_;
  return slot;
}

void Slots::Free(Slot slot) {
  const Key next = std::exchange(free_, slot);
  std::memcpy(At(slot), &next, sizeof(next));
  in_use_[slot / 64] &= ~(std::uint64_t{1} << (slot % 64));
  --size_;
}

void Slots::Grow() {
  if (capacity_ >= page_slots_.value()) {
    pages_.emplace_back(page_slots_.value() * slot_bytes_);
    capacity_ += page_slots_.value();
  } else {
    const std::size_t capacity = std::min<std::size_t>(2 * capacity_ + 1, page_slots_.value());
    Block larger(capacity * slot_bytes_);
    pages_.resize(1);
    std::copy_n(pages_[0].data(), capacity_ * slot_bytes_, larger.data());
    pages_[0] = std::move(larger);
    capacity_ = capacity;
  }
  in_use_.resize(capacity_ / 64 + 1);
}

std::size_t Slots::MemoryBytes() const {
  return capacity_ * slot_bytes_ + pages_.capacity() * sizeof(Block) +
         in_use_.capacity() * sizeof(in_use_[0]);
}

}  // namespace cr::server
