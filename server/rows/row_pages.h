#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>

#include "core/base/types.h"
#include "server/rows/block.h"
#include "server/rows/rows.h"
#include "server/rows/zeroed_array.h"

namespace cr::server {

// Sparse rows by number. Each is an entry of a key and then the row's floats, with no padding. A
// page is allocated with its first row and freed with its last, so numbers may come in any order.
class RowPages {
 public:
  explicit RowPages(std::size_t row_floats);

  bool Holds(RowNumber number) const {
    return number < end_ && (size_ == end_ || (held_[number / 64] >> (number % 64) & 1) != 0);
  }
  // The entry of a number that is held. While any is, number 0 gives an address that must not be
  // read unless 0 is held.
  std::byte* At(RowNumber number) const {
    const std::uint64_t page = page_rows_.Quotient(number);
    return pages_[page] + (number - page * page_rows_.value()) * entry_bytes_;
  }
  static Key KeyAt(const std::byte* entry) {
    Key key = 0;
    std::memcpy(&key, entry, sizeof(key));
    return key;
  }
  static float* RowAt(std::byte* entry) { return reinterpret_cast<float*>(entry + sizeof(Key)); }
  [[gnu::always_inline]] void PrefetchPageList() const { __builtin_prefetch(pages_.data()); }

  // The least number from `number` on that is held, or end() if there is none.
  RowNumber NextHeld(RowNumber number) const { return Holds(number) ? number : SkipFree(number); }
  // The greatest number under `number` that is held, or kNoRow.
  RowNumber LastHeldBefore(RowNumber number) const;
  // The least number that is not held. It follows from the rows alone, so a follower that becomes
  // head has no list of free numbers to build.
  RowNumber LeastFree();

  // `number` is free and under numbers_max(). Returns its row, which is uninitialised. Invalidates
  // addresses, because the first page starts small and grows.
  float* Add(RowNumber number, Key key);
  void Remove(RowNumber number);

  std::size_t entry_bytes() const { return entry_bytes_; }
  // How many numbers are held.
  std::size_t size() const { return size_; }
  // How many rows the allocated pages can hold.
  std::size_t capacity() const {
    return first_page_.size() / entry_bytes_ + later_pages_.size() * page_rows_.value();
  }
  // Past the greatest number that was ever held.
  RowNumber end() const { return end_; }
  RowNumber numbers_max() const { return numbers_max_; }
  std::size_t MemoryBytes() const;

 private:
  RowNumber SkipFree(RowNumber number) const;
  void MakeRoomFor(RowNumber number, std::size_t page);
  void GrowFirstPage(std::size_t rows);

  RowNumber end_ = 0;
  RowNumber size_ = 0;
  std::uint32_t entry_bytes_;
  RowNumber numbers_max_;
  Divisor page_rows_;
  ZeroedArray<std::byte*> pages_;
  ZeroedArray<std::uint64_t> held_;  // A bit for each number.
  ZeroedArray<std::uint64_t> full_;  // A bit for each word of `held_` that has all its bits.
  std::size_t full_words_ = 0;       // So many words of `full_`, at least, have all their bits.
  Block first_page_;
  std::map<std::size_t, Block> later_pages_;
  ZeroedArray<std::uint16_t> page_sizes_;  // How many rows each page holds.
};

}  // namespace cr::server
