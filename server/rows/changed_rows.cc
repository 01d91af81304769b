#include "server/rows/changed_rows.h"

#include <bit>
#include <cstdint>
#include <utility>

namespace cr::server {
namespace {

std::uint64_t Bit(RowNumber number) { return std::uint64_t{1} << (number % 64); }

template <typename Visit>
void ForEachNumber(std::span<const NumberRun> runs, Visit visit) {
  for (const NumberRun run : runs) {
    for (RowNumber number = run.first; number < run.end(); ++number) visit(number);
  }
}

}  // namespace

void ChangedRows::Fold(RowNumber end) {
  folded_.Cover(end / 64 + 1);
  std::uint64_t* const words = folded_.data();
  // A full list touches nearly every line of the bitmap, and those come sooner in order.
  for (RowNumber word = 0; word <= end / 64; word += 8) __builtin_prefetch(words + word);
  for (const RowNumber number : recent_) words[number / 64] |= Bit(number);
  any_folded_ = true;
  recent_.resize(0);  // Unlike clear(), this keeps the memory.
  if (recent_.capacity() > 4 * RecentMax(end)) recent_.shrink_to_fit();
}

void ChangedRows::Take(std::span<const NumberRun> left_out, RowNumber end,
                       std::vector<RowNumber>& numbers) {
  numbers.clear();
  if (any_folded_) {
    Fold(end);
    any_folded_ = false;
    ForEachNumber(left_out, [&](RowNumber number) { folded_[number / 64] &= ~Bit(number); });
    for (RowNumber word = 0; word <= end / 64; ++word) {
      if (folded_[word] == 0) continue;
      for (std::uint64_t bits = std::exchange(folded_[word], 0); bits != 0; bits &= bits - 1) {
        numbers.push_back(word * 64 + std::countr_zero(bits));
      }
    }
    return;
  }
  if (recent_.empty()) return;
  // One bitmap serves all shards of a thread, and so stays in the cache. It is zero between calls.
  thread_local ZeroedArray<std::uint64_t> scratch;
  scratch.Cover(end / 64 + 1);
  std::uint64_t* const seen = scratch.data();
  ForEachNumber(left_out, [&](RowNumber number) { seen[number / 64] |= Bit(number); });
  numbers.resize(recent_.size());
  std::size_t count = 0;
  for (const RowNumber number : recent_) {
    const std::uint64_t before = seen[number / 64];
    seen[number / 64] = before | Bit(number);
    numbers[count] = number;
    count += (before & Bit(number)) == 0 ? 1 : 0;
  }
  numbers.resize(count);
  recent_.resize(0);
  for (const RowNumber number : numbers) seen[number / 64] = 0;
  ForEachNumber(left_out, [&](RowNumber number) { seen[number / 64] = 0; });
}

}  // namespace cr::server
