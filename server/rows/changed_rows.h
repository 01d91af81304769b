#pragma once

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "server/rows/rows.h"
#include "server/rows/sparse_image.h"
#include "server/rows/zeroed_array.h"

namespace cr::server {

// The numbers of the sparse rows that changed. They are appended to a list, since a bit for each in
// a bitmap would cost one more trip to memory than the row itself does. A list that grows long is
// folded into such a bitmap, all at once.
class ChangedRows {
 public:
  // All numbers so far must be under `end`.
  void Add(std::span<const RowNumber> numbers, RowNumber end) {
    recent_.insert(recent_.end(), numbers.begin(), numbers.end());
    if (recent_.size() > RecentMax(end)) Fold(end);
  }
  void Add(RowNumber number, RowNumber end) {
    recent_.push_back(number);
    if (recent_.size() > RecentMax(end)) Fold(end);
  }
  bool empty() const { return recent_.empty() && !any_folded_; }

  // Empties the set into `numbers`, each once, but for those in `left_out`.
  void Take(std::span<const NumberRun> left_out, RowNumber end, std::vector<RowNumber>& numbers);

  std::size_t MemoryBytes() const {
    return recent_.capacity() * sizeof(RowNumber) + folded_.MemoryBytes();
  }

 private:
  // A full list has an entry for every two words of the bitmap, so a pass over the bitmap takes
  // time that follows the changes.
  static std::size_t RecentMax(RowNumber end) { return std::max<std::size_t>(end / 128, 256); }
  void Fold(RowNumber end);

  // A step on many tables changes a few rows of each, and those need no trip to the heap.
  absl::InlinedVector<RowNumber, 4> recent_;
  ZeroedArray<std::uint64_t> folded_;
  bool any_folded_ = false;
};

}  // namespace cr::server
