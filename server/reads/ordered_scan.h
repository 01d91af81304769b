#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "server/reads/row_fetcher.h"

namespace cr::server {

// Some rows of a shard in key order, wherever they lie. It is valid until the shard changes.
class OrderedPage {
 public:
  // In a scan of changes, these include the keys that have been erased.
  const std::vector<Key>& keys() const { return keys_; }
  bool erased(std::size_t i) const { return erased_[i]; }
  // If this is not 0, the page is short only because few rows have changed up to this key.
  Key resume_at() const { return resume_at_; }

  // These write `dim` floats for each key, or those of its full row. The latter is not for a scan
  // of changes.
  void CopyWeights(const Rows& rows, std::size_t dim, float* out) const;
  void CopyFullRows(const Rows& rows, float* out) const;

 private:
  friend class OrderedScan;

  std::vector<Key> keys_;
  std::vector<bool> erased_;
  Key resume_at_ = 0;
  std::vector<std::pair<std::size_t, const float*>> cold_;  // By index of the key.
  std::shared_ptr<ColdRange> memory_;
};

// One pass over a shard in key order, page by page. It gives every row that is there throughout,
// once, however rows move meanwhile.
//
// The keys in memory are sorted in up to eight parts, so a pass takes linear time and little
// memory. A row that moves in after its part was sorted is found by the record that it leaves
// behind.
class OrderedScan {
 public:
  // A page's read of the disk. It starts empty, and is kept from one try to the next.
  struct DiskRead {
    std::shared_ptr<ColdRange> range;
    std::size_t count = 0;
  };

  // Returns the first `rows_max` rows of the range that the filter takes, or nothing if the caller
  // must try again after a wake-up. Fewer rows and no `resume_at` mean that the range has no
  // more. A dense shard needs a filter with `since`, and a range on its arc.
  std::optional<OrderedPage> NextPage(const Shard& shard, KeyRange range, std::size_t rows_max,
                                      MarkFilter filter, RowFetcher& fetcher, DiskRead& disk_read);

 private:
  OrderedPage Merge(const Shard& shard, KeyRange range, std::size_t rows_max, MarkFilter filter,
                    const ColdRange::Page& cold);
  void SortFrom(const Shard& shard, KeyRange range, std::size_t rows_max, MarkFilter filter);

  Key sorted_from_ = 0;
  std::optional<KeyPrefix> sorted_;
};

}  // namespace cr::server
