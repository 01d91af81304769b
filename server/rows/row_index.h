#pragma once

#include <cstddef>
#include <memory>

#include "server/rows/row_pages.h"
#include "server/rows/stores.h"
#include "server/rows/tag_table.h"

namespace cr::server {

// Finds the number of a key, for 5 to 6 bytes a key. Every method takes the pages that it indexes.
//
// To stay so full, its table grows by an eighth at a time. The larger table is built from the
// pages, a little with each insertion, while the old one serves, so growth never stalls for long.
class RowIndex {
 public:
  const TagTable& table() const { return table_; }

  RowNumber Find(const RowPages& pages, Key key) const {
    return table_.Find(MixKey(key),
                       [&](RowNumber number) { return RowPages::KeyAt(pages.At(number)) == key; });
  }
  [[gnu::always_inline]] void Prefetch(Key key) const {
    if (table_.buckets() != 0) __builtin_prefetch(&table_.bucket(table_.Home(MixKey(key))));
  }

  // Call this right after RowPages::Add. `rows_expected` lets a load skip sizes of the table. It
  // may come from a peer, so it counts only up to a few times the present size.
  void Insert(const RowPages& pages, RowNumber number, std::size_t rows_expected);
  // Call this right before RowPages::Remove.
  void Remove(const RowPages& pages, RowNumber number);
  // Call this after a batch of insertions. It ends a rebuild that has little left to do, since a
  // table that then stopped growing would keep both its indexes.
  void EndBatch(const RowPages& pages) {
    if (rebuild_ != nullptr) FinishShortRebuild(pages);
  }

  // Call this after a batch of removals. It moves on towards a smaller table, if most of this one
  // is empty.
  void EndRemovals(const RowPages& pages);

  std::size_t MemoryBytes() const;

 private:
  struct Rebuild {
    TagTable table;
    RowNumber end = 0;  // The table holds the rows under this number.
  };

  void BeginRebuild(const RowPages& pages, std::size_t buckets);
  void ContinueRebuild(const RowPages& pages);
  void FinishShortRebuild(const RowPages& pages);

  TagTable table_;
  // The entries of a hundred buckets at which the table grows. It is drawn from the first key,
  // since arcs fill at the same pace, and would otherwise all rebuild within one request.
  std::uint32_t load_ = 0;
  std::unique_ptr<Rebuild> rebuild_;
};

}  // namespace cr::server
