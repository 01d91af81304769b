#include "server/rows/row_index.h"

#include <algorithm>
#include <array>
#include <utility>

namespace cr::server {
namespace {

// A rebuild starts when the buckets have a mean of 12.6 to 13.4 entries. The rest of a bucket is
// far more room than the insertions during a rebuild need. Each table draws its own threshold,
// since arcs fill at the same pace, and all of them would otherwise rebuild within one request.
constexpr std::size_t kBucketLoad = 13;
std::size_t RowsUntilRebuild(std::size_t buckets, std::uint64_t hash) {
  return buckets * (1260 + hash % 81) / 100;
}

constexpr std::size_t kRebuildRowsPerInsertion = 1024;
constexpr std::size_t kExpectedGrowthMax = 4;

std::size_t NextBuckets(std::size_t buckets, std::size_t rows_expected) {
  constexpr std::size_t kPage = TagTable::kPageBuckets;
  const std::size_t least =
      buckets < kPage ? std::min(buckets + buckets / 2 + 1, kPage) : buckets + buckets / 8;
  const std::size_t next = std::max(
      least, std::min(rows_expected * 25 / (24 * kBucketLoad) + 1, buckets * kExpectedGrowthMax));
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
  if (rebuild_ == nullptr) {
    if (pages.size() <= rows_until_rebuild_) return;
    const std::size_t buckets = NextBuckets(table_.buckets(), rows_expected);
    rows_until_rebuild_ = RowsUntilRebuild(buckets, hash);
    const std::size_t end = std::max<std::size_t>(pages.end(), buckets * TagTable::kBucketEntries);
    rebuild_ = std::make_unique<Rebuild>(Rebuild{TagTable(buckets, end)});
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

void RowIndex::ContinueRebuild(const RowPages& pages) {
  TagTable& larger = rebuild_->table;
  if (!larger.AddPage()) return;

  constexpr std::size_t kBatch = 64;
  std::array<RowNumber, kBatch> numbers;
  std::array<std::uint64_t, kBatch> hashes;
  RowNumber next = pages.NextHeld(rebuild_->end);
  for (std::size_t done = 0; done < kRebuildRowsPerInsertion && next < pages.end();) {
    std::size_t count = 0;
    for (; count < kBatch && next < pages.end(); ++count, next = pages.NextHeld(next + 1)) {
      numbers[count] = next;
      hashes[count] = HashOf(pages, next);
      __builtin_prefetch(&larger.bucket(larger.Home(hashes[count])));
    }
    for (std::size_t i = 0; i < count; ++i) larger.Insert(hashes[i], numbers[i]);
    done += count;
  }
  rebuild_->end = next;
  if (next < pages.end()) return;
  table_ = std::move(larger);
  rebuild_.reset();
}

std::size_t RowIndex::MemoryBytes() const {
  return table_.MemoryBytes() + (rebuild_ != nullptr ? rebuild_->table.MemoryBytes() : 0);
}

}  // namespace cr::server
