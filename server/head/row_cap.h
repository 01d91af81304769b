#pragma once

#include <absl/functional/function_ref.h>

#include <utility>
#include <vector>

#include "server/head/cold/age_search.h"
#include "server/head/write_counts.h"

namespace cr::server {

// Keeps a shard within its share of `max_rows`, by erasing the rows that were written longest ago.
// With all rows in memory that happens at once. With cold rows it waits for the disk, and the shard
// is over its share meanwhile.
class RowCap {
 public:
  using Erase = absl::FunctionRef<void(std::span<const Key>)>;

  RowCap(Shard& shard, RowFetcher& fetcher, std::uint64_t rows_max, std::size_t page_bytes)
      : shard_(shard), fetcher_(fetcher), rows_max_(rows_max), page_bytes_(page_bytes) {}

  void OnWritten(const TableSpec& spec, std::span<const Key> keys);
  // Call this after each write, and after each wake-up of the fetcher. The shard must have stamps.
  // `erase` gets only keys that are in memory.
  void Enforce(Erase erase);

 private:
  // A row's last write, and its key.
  using Age = std::pair<Duration, Key>;

  std::uint64_t excess() const {
    return shard_.RowCount() - std::min(shard_.RowCount(), rows_max_);
  }
  // Returns whether `oldest_` has candidates.
  bool FindOldest();
  void BeginSearch();
  void TrimOldest();
  bool IsCurrent(const Age& age) const;

  Shard& shard_;
  RowFetcher& fetcher_;
  const std::uint64_t rows_max_;
  const std::size_t page_bytes_;

  // A search visits every row, so it collects candidates for many evictions. Once it has ended, the
  // oldest is at the back.
  std::vector<Age> oldest_;
  std::size_t wanted_ = 0;
  Duration cutoff_{};
  AgeSearch search_;
  WriteCounts write_counts_;

  // The keys of the last few candidates, while their rows are fetched.
  std::vector<Key> fetching_;
  RowFetcher::Fetch fetch_;
};

}  // namespace cr::server
