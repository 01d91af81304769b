#pragma once

#include <cstdint>
#include <vector>

#include "server/rows/row_pages.h"
#include "server/rows/zeroed_array.h"

namespace cr::server {

// Chooses the rows of a shard that have not been used lately, by the CLOCK algorithm. Only the head
// has the bits, so a new head begins with none.
class ReferenceClock {
 public:
  void NoteUse(RowNumber number) {
    used_.Cover(number / 64 + 1);
    used_[number / 64] |= Bit(number);
  }

  // Moves the hand on until it has `count` rows, or has passed the last row.
  std::vector<RowNumber> Choose(const RowPages& pages, std::size_t count) {
    used_.Cover(pages.end() / 64 + 1);
    std::vector<RowNumber> chosen;
    for (; chosen.size() < count && (hand_ = pages.NextHeld(hand_)) < pages.end(); ++hand_) {
      if ((used_[hand_ / 64] & Bit(hand_)) == 0) chosen.push_back(hand_);
      used_[hand_ / 64] &= ~Bit(hand_);
    }
    if (hand_ >= pages.end()) hand_ = 0;
    return chosen;
  }

 private:
  static std::uint64_t Bit(RowNumber number) { return std::uint64_t{1} << (number % 64); }

  ZeroedArray<std::uint64_t> used_;
  RowNumber hand_ = 0;
};

}  // namespace cr::server
