#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "server/rows/sparse_rows.h"

namespace cr::server {
namespace {

constexpr std::size_t kRunsAhead = 6;
// Displaced keys wait for about this many others: until their next bucket has come, but not until
// it has left the cache.
constexpr std::size_t kStretch = 256;

// A key that was not in its home bucket, though that has overflowed.
struct Displaced {
  const SparseRows* rows;
  std::uint64_t hash;
  std::size_t at;  // Among the keys of the frame.
};

// Returns null for a run that can have no numbered row.
const SparseRows* Searchable(const RowSearch& run) {
  if (run.rows == nullptr || !run.rows->sparse()) return nullptr;
  const auto* rows = static_cast<const SparseRows*>(&run.rows->stored());
  return rows->pages().size() > 0 ? rows : nullptr;
}

// A frame of many short runs would otherwise wait for each run's object, and then for its lists.
[[gnu::always_inline]] inline void PrefetchLaterRuns(std::span<const RowSearch> runs,
                                                     std::size_t now) {
  if (now + 2 * kRunsAhead < runs.size()) {
    if (const Rows* rows = runs[now + 2 * kRunsAhead].rows)
      PrefetchRow(rows, SparseRows::kHotBytes / sizeof(float));
  }
  if (now + kRunsAhead >= runs.size()) return;
  if (const SparseRows* rows = Searchable(runs[now + kRunsAhead])) {
    rows->index().table().PrefetchPageList();
    rows->pages().PrefetchPageList();
  }
}

// For a key to be searched, leaves its tag in `numbers` and its home bucket in `addresses`. A key
// with no likely row keeps the address of that bucket, which its look-up or insertion will need.
void Aim(const RowSearch& run, RowNumber* numbers, const void** addresses) {
  const std::span<const Key> keys = run.keys;
  const SparseRows* rows = Searchable(run);
  if (rows == nullptr) {
    std::fill_n(numbers, keys.size(), kNoRow);
    std::fill_n(addresses, keys.size(), nullptr);
    return;
  }
  const TagTable& table = rows->index().table();
  const RowPages& pages = rows->pages();
  if (run.numbered) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (pages.Holds(numbers[i])) {
        addresses[i] = pages.At(numbers[i]);
      } else {
        addresses[i] = &table.bucket(table.Home(MixKey(keys[i])));
      }
    }
    return;
  }
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const std::uint64_t hash = MixKey(keys[i]);
    addresses[i] = &table.bucket(table.Home(hash));
    numbers[i] = TagTable::Tag(hash);
  }
}

// Takes the first entry with each key's tag, which is nearly always the key's. `first` is where the
// run starts in the frame's arrays.
void MatchTags(const SparseRows& rows, std::span<const Key> keys, std::size_t first,
               RowNumber* numbers, const void** addresses, std::vector<Displaced>& displaced) {
  const TagTable& table = rows.index().table();
  const RowPages& pages = rows.pages();
  const std::uint32_t number_mask = table.number_mask();
  // This loop has no branch that depends on a bucket, since a wrong guess would stall the
  // prefetching until that bucket has come.
  struct Miss {
    std::size_t at;
    const TagTable::Bucket* bucket;
  };
  std::array<Miss, kStretch> missed;
  std::size_t misses = 0;
  for (std::size_t at = first; at < first + keys.size(); ++at) {
    PrefetchHintsAfter(addresses + at, keys.size() < kShortRunKeys);
    const auto* bucket = static_cast<const TagTable::Bucket*>(addresses[at]);
    const std::uint32_t bits = bucket->Match(numbers[at], number_mask);
    const std::uint32_t hit = bits != 0 ? 1 : 0;
    const int entry = std::countr_zero(bits | 1U << (TagTable::kBucketEntries - 1));
    const RowNumber number = bucket->entries[entry] & number_mask & -hit;
    numbers[at] = number;
    addresses[at] = pages.At(number);
    missed[misses] = {at, bucket};
    misses += 1 - hit;
  }
  for (const auto& [at, bucket] : std::span(missed).first(misses)) {
    numbers[at] = kNoRow;
    addresses[at] = bucket;
    if (bucket->passed == 0) continue;
    const std::uint64_t hash = MixKey(keys[at - first]);
    __builtin_prefetch(&table.bucket(table.After(table.Home(hash))));
    displaced.push_back({&rows, hash, at});
  }
}

}  // namespace

void FindRows(std::span<const RowSearch> runs, RowNumber* numbers, const void** addresses) {
  std::size_t total = 0;
  bool searching = false;
  for (std::size_t r = 0; r < runs.size(); ++r) {
    PrefetchLaterRuns(runs, r);
    Aim(runs[r], numbers + total, addresses + total);
    total += runs[r].keys.size();
    searching = searching || !runs[r].numbered;
  }
  std::fill_n(addresses + total, kHintsAhead, nullptr);

  if (searching) {
    PrefetchBurst({addresses, std::min(total, kHintsAhead)});
    thread_local std::vector<Displaced> scratch;
    std::vector<Displaced>& displaced = scratch;
    const auto find_displaced = [&] {
      for (const auto& [rows, hash, at] : displaced) {
        numbers[at] = rows->index().table().Find(hash, [](RowNumber) { return true; });
        if (numbers[at] != kNoRow) addresses[at] = rows->pages().At(numbers[at]);
      }
      displaced.clear();
    };
    std::size_t first = 0;
    for (const RowSearch& run : runs) {
      const SparseRows* rows = run.numbered ? nullptr : Searchable(run);
      for (std::size_t i = 0; rows != nullptr && i < run.keys.size(); i += kStretch) {
        MatchTags(*rows, run.keys.subspan(i, std::min(kStretch, run.keys.size() - i)), first + i,
                  numbers, addresses, displaced);
        if (displaced.size() >= kStretch) find_displaced();
      }
      first += run.keys.size();
    }
    find_displaced();
  }
  PrefetchBurst({addresses, std::min(total, kHintsAhead)});
}

}  // namespace cr::server
