#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "server/rows/zeroed_array.h"

namespace cr::server {

// A set of dense rows that costs 1.5 bits a row however many are in it, and is listed and emptied
// in time that follows its size: a bitmap, with a list of the words that are not zero.
class ChangeSet {
 public:
  static constexpr std::size_t kWordBits = 64;

  // Rows below `rows` may then be added.
  void Cover(std::size_t rows) {
    bits_.Cover(rows / kWordBits + 1);
    used_.Cover(rows / kWordBits + 2);
  }

  void AddRun(std::size_t first, std::size_t count) {
    while (count > 0) {
      const std::size_t shift = first % kWordBits;
      const std::size_t bits = std::min(count, kWordBits - shift);
      const auto word = static_cast<std::uint32_t>(first / kWordBits);
      if (bits_[word] == 0) used_[used_count_++] = word;
      bits_[word] |= ~std::uint64_t{0} >> (kWordBits - bits) << shift;
      first += bits;
      count -= bits;
    }
  }
  bool empty() const { return used_count_ == 0; }
  // The numbers of the words that hold a row, in no order. The caller may reorder them.
  std::span<std::uint32_t> words() { return {used_.data(), used_count_}; }

  // Empties the set, and calls `visit(number of a word, its bits)` in the order of words().
  template <typename Visit>
  void Drain(Visit visit) {
    for (const std::uint32_t word : words()) visit(word, std::exchange(bits_[word], 0));
    used_count_ = 0;
  }

  std::size_t MemoryBytes() const { return bits_.MemoryBytes() + used_.MemoryBytes(); }

 private:
  std::size_t used_count_ = 0;
  ZeroedArray<std::uint64_t> bits_;
  ZeroedArray<std::uint32_t> used_;
};

}  // namespace cr::server
