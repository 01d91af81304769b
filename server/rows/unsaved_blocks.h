#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

#include "server/rows/rows.h"
#include "server/rows/zeroed_array.h"

namespace cr::server {

// Which blocks of sparse rows have changed since a checkpoint wrote them. A block is a few KiB of
// neighbouring numbers, so the flags of a large table still fit the processor's cache.
class UnsavedBlocks {
 public:
  explicit UnsavedBlocks(std::size_t entry_bytes)
      : shift_(std::bit_width(std::max<std::size_t>(kBlockBytes / entry_bytes, 1)) - 1) {}

  std::uint64_t block_rows() const { return std::uint64_t{1} << shift_; }

  void Add(RowNumber number) {
    flags_.Cover((std::size_t{number} >> shift_) + 1);
    flags_[number >> shift_] = 1;
  }
  // Passes over the numbers in blocks that never had a row.
  void Add(std::span<const RowNumber> numbers) {
    std::uint8_t* const flags = flags_.data();
    const std::size_t size = flags_.size();
    const std::size_t shift = shift_;
    for (const RowNumber number : numbers) {
      if (number >> shift < size) flags[number >> shift] = 1;
    }
  }

  // Returns the first number of the next unsaved block from that of `number` on, and counts the
  // block as saved. Returns kNoRow if there is none.
  RowNumber TakeNext(std::uint64_t number) {
    for (std::size_t block = number >> shift_; block < flags_.size(); ++block) {
      if (flags_[block] == 0) continue;
      flags_[block] = 0;
      return static_cast<RowNumber>(block << shift_);
    }
    return kNoRow;
  }
  void Clear() {
    for (RowNumber number = 0; number != kNoRow;) number = TakeNext(number);
  }

  std::uint64_t Rows() const {
    return block_rows() * std::count(flags_.data(), flags_.data() + flags_.size(), 1);
  }
  std::size_t MemoryBytes() const { return flags_.MemoryBytes(); }

 private:
  static constexpr std::size_t kBlockBytes = 4096;

  const std::size_t shift_;
  ZeroedArray<std::uint8_t> flags_;
};

}  // namespace cr::server
