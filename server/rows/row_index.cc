#include "server/rows/row_index.h"

#include <algorithm>
#include <array>
#include <utility>

namespace cr::server {
namespace {

// A rebuild starts when a hundred buckets have between these many entries. The rest of a bucket is
// far more room than the insertions during a rebuild need.
constexpr std::uint32_t kLoadMin = 1260;
constexpr std::uint32_t kLoadMax = 1340;
constexpr std::size_t kRebuildRowsPerInsertion = 1024;
// Rebuilding this many rows takes some milliseconds.
constexpr std::size_t kShortRebuildRowsMax = 1 << 19;
constexpr std::size_t kExpectedGrowthMax = 4;

std::size_t NextBuckets(std::size_t buckets, std::size_t buckets_expected) {
  constexpr std::size_t kPage = TagTable::kPageBuckets;
  const std::size_t least =
      buckets < kPage ? std::min(buckets + buckets / 2 + 1, kPage) : buckets + buckets / 8;
  const std::size_t next =
      std::max(least, std::min(buckets_expected, buckets * kExpectedGrowthMax));
  return next < kPage ? next : (next + kPage - 1) / kPage * kPage;
}

std::uint64_t HashOf(const RowPages& pages, RowNumber number) {
  return MixKey(RowPages::KeyAt(pages.At(number)));
}

}  // namespace

void RowIndex::Insert(const RowPages& pages, RowNumber number, std::size_t rows_expected) {
  const std::uint64_t hash = HashOf(pages, number);
  // The first row finds no table, and gets into the one that is built below.
  if (table_.buckets() != 0) table_.Insert(hash, number);
  if (load_ == 0) load_ = kLoadMin + static_cast<std::uint32_t>(hash % (kLoadMax - kLoadMin + 1));
  if (rebuild_ == nullptr) {
    if (100 * pages.size() <= table_.buckets() * load_) return;
    BeginRebuild(pages, NextBuckets(table_.buckets(), 100 * rows_expected / load_ + 1));
  } else if (number < rebuild_->end) {
    rebuild_->table.Insert(hash, number);
  }
  ContinueRebuild(pages);
}

void RowIndex::Remove(const RowPages& pages, RowNumber number) {
  const std::uint64_t hash = HashOf(pages, number);
  table_.Remove(hash, number);
  if (rebuild_ != nullptr && number < rebuild_->end) rebuild_->table.Remove(hash, number);
}

void RowIndex::EndRemovals(const RowPages& pages) {
  // A table of less than a page is not worth the work.
  if (rebuild_ == nullptr && table_.buckets() > TagTable::kPageBuckets &&
      300 * pages.size() < table_.buckets() * load_) {
    BeginRebuild(pages,
                 std::max(TagTable::kPageBuckets, NextBuckets(100 * pages.size() / load_ + 1, 0)));
  }
  if (rebuild_ != nullptr) ContinueRebuild(pages);
  EndBatch(pages);
}

void RowIndex::BeginRebuild(const RowPages& pages, std::size_t buckets) {
  const std::size_t end = std::max<std::size_t>(pages.end(), buckets * TagTable::kBucketEntries);
  rebuild_ = std::make_unique<Rebuild>(Rebuild{TagTable(buckets, end)});
}

void RowIndex::ContinueRebuild(const RowPages& pages) {
  TagTable& rebuilt = rebuild_->table;
  if (!rebuilt.AddPage()) return;

  constexpr std::size_t kBatch = 64;
  std::array<RowNumber, kBatch> numbers;
  std::array<std::uint64_t, kBatch> hashes;
  RowNumber next = pages.NextHeld(rebuild_->end);
  for (std::size_t done = 0; done < kRebuildRowsPerInsertion && next < pages.end();) {
    std::size_t count = 0;
    for (; count < kBatch && next < pages.end(); ++count, next = pages.NextHeld(next + 1)) {
      numbers[count] = next;
      hashes[count] = HashOf(pages, next);
      __builtin_prefetch(&rebuilt.bucket(rebuilt.Home(hashes[count])));
    }
    for (std::size_t i = 0; i < count; ++i) rebuilt.Insert(hashes[i], numbers[i]);
    done += count;
  }
  rebuild_->end = next;
  if (next < pages.end()) return;
  table_ = std::move(rebuilt);
  rebuild_.reset();
}

void RowIndex::FinishShortRebuild(const RowPages& pages) {
  if (pages.end() - rebuild_->end > kShortRebuildRowsMax) return;
  while (rebuild_ != nullptr) ContinueRebuild(pages);
}

std::size_t RowIndex::MemoryBytes() const {
  return table_.MemoryBytes() + (rebuild_ != nullptr ? rebuild_->table.MemoryBytes() : 0);
}

}  // namespace cr::server
