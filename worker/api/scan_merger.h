#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/limits.h"
#include "core/base/types.h"
#include "worker/link/op.h"

namespace cr::worker {

// Merges the arcs' pages of a sparse table into key order. A page is asked for by the key that it
// starts at, so it does not matter which server answers. The caller repeats, until `finished`:
// ask for TakeWanted, Supply the page of `awaited` if there is one, and Fill.
class ScanMerger {
 public:
  struct Want {
    ArcId arc{};
    KeyRange range;
  };

  // Pages take about `bytes_max` in all: for each arc, one in use and one on its way.
  ScanMerger(std::uint32_t arcs, std::uint32_t dim, KeyRange range,
             std::size_t bytes_max = 128 * kMiB);

  std::uint32_t page_rows() const { return page_rows_; }
  // At most one page of an arc is wanted and not yet supplied.
  std::vector<Want> TakeWanted() { return std::exchange(wanted_, {}); }
  // An arc without whose page it cannot go on.
  std::optional<ArcId> awaited() const;
  // The page of that arc. A short page is its last, unless `resume_at` is not 0.
  void Supply(std::uint32_t rows, Bytes page, Key resume_at = 0);

  // Appends rows until there are `rows_max`, a page is awaited, or it has finished. In pages of
  // changes, the keys that have no row go to `erased`, and count as rows.
  void Fill(std::size_t rows_max, std::vector<Key>& keys, std::vector<float>& values,
            std::vector<Key>* erased = nullptr);
  bool finished() const { return awaited_.empty() && heap_.empty(); }

 private:
  struct Cursor {
    Page page;
    std::uint32_t next = 0;
    bool more = false;
  };

  void Enter(ArcId arc);

  std::uint32_t dim_;
  Key last_;
  std::uint32_t page_rows_;
  std::vector<Cursor> cursors_;
  std::vector<Want> wanted_;
  std::vector<ArcId> awaited_;
  std::vector<std::pair<Key, ArcId>> heap_;  // The next key of each page, least on top.
};

}  // namespace cr::worker
