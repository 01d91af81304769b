#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "server/head/row_cap.h"
#include "server/state/arc_state.h"

namespace cr::server {

// Whether the table's writes have to be noted, for expiry, eviction or incremental exports.
inline bool NeedsStamps(const TableSpec& spec) {
  return spec.retention.erases() || spec.exports.tracks();
}

// Maintains the stamps and marks of one table at a head: notes written rows, erases expired and
// excess rows, and bounds the tombstones. All that matters is replicated, so a new head can carry
// on. The object is replaced when the table's retention changes.
class TableRetention {
 public:
  // This is called with the rows that are about to be erased.
  using BeforeErase = std::function<void(Keys)>;

  struct Bounds {
    std::uint64_t rows_max = 0;  // This arc's share of `max_rows`.
    std::uint64_t tombstones_min = 0;
    std::size_t page_bytes = 0;
  };

  // Call this for each write or erasure in a table that does not need stamps.
  static void OnUnstampedChange(ArcState& state, Shard& shard, const TableSpec& spec);

  TableRetention(ArcState& state, Shard& shard, const TableSpec& spec, const Bounds& bounds,
                 RowFetcher& fetcher, BeforeErase before_erase);
  bool IsFor(const TableSpec& spec) const {
    return spec.retention == retention_ && spec.erasing_round == erasing_round_;
  }

  // Marks those of `keys` that have rows, if the table's changes are tracked.
  void MarkWritten(const TableSpec& spec, Keys keys, RowHints hints);
  // This is for a table that erases rows. Each of `keys` must have a row in memory now.
  void StampWritten(const TableSpec& spec, std::span<const Key> keys);
  // Each of `keys` must have had a row until now.
  void OnErased(const TableSpec& spec, std::span<const Key> keys);

  // Cold rows expire only while `chain_keeps_up`, or their erasures could pile up in memory.
  void OnTick(const TableSpec& spec, Duration elapsed, bool chain_keeps_up);
  // Call this after a wake-up of the fetcher.
  void Resume(const TableSpec& spec, bool chain_keeps_up);
  // Stops tracking the changes since all exports so far, to save memory. Their tokens then fail.
  void ForgetChanges(const TableSpec& spec);

 private:
  // No valid token can ask for a change that is stamped with an earlier export than this.
  std::uint64_t FirstTrackedExport(const TableSpec& spec) const;
  bool RecordsChanges(const TableSpec& spec) const {
    return spec.exports.last >= FirstTrackedExport(spec);
  }
  // No row is erased by age before every row has a stamp of this round.
  bool lacks_stamps() const {
    return retention_.erases() && shard_.summary.erasing_round != erasing_round_;
  }
  Duration AdvanceClock();
  void Erase(const TableSpec& spec, std::span<const Key> keys);
  void Evict(const TableSpec& spec);
  void TrimTombstones(std::uint64_t bound);
  void StampNextRows();
  Duration ExpiredBefore() const;
  void SweepStamps(const TableSpec& spec);
  // Returns whether the sweep has more pages.
  bool SweepPage(const TableSpec& spec);
  void ExpireColdRows(const TableSpec& spec);

  ArcState& state_;
  Shard& shard_;
  Rows& rows_;
  Stamps& stamps_;
  const RetentionSpec retention_;
  const std::uint32_t erasing_round_;
  const Bounds bounds_;
  RowFetcher& fetcher_;
  const BeforeErase before_erase_;
  Duration now_;
  std::uint64_t rows_peak_ = 0;  // Of the rows in memory.
  RowCap cap_;
  std::optional<Rows::Cursor> stamping_;

  // A pass over the stamps, spread over time.
  struct Sweep {
    Duration began;
    Duration length;
    std::uint64_t pages;
    std::uint64_t pages_done = 0;
    Rows::Cursor cursor;
    bool done = false;
  };
  std::optional<Sweep> sweep_;
  std::uint64_t swept_for_ = 0;  // FirstTrackedExport() when the last sweep began.

  AgeSearch cold_sweep_;
  Duration cold_cutoff_{};  // That of the last sweep of the cold rows.
};

}  // namespace cr::server
