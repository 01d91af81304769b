#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "server/head/write_counts.h"
#include "server/state/arc_state.h"

namespace cr::server {

// Whether the table's writes have to be stamped, for expiry, eviction or incremental exports.
inline bool NeedsStamps(const TableSpec& spec) {
  return spec.retention.erases() || spec.exports.tracks();
}

// Maintains the stamps of one table at a head: stamps written rows, erases expired and excess rows,
// and bounds the tombstones. All that matters is in the replicated stamps, so a new head can carry
// on from those alone.
class TableRetention {
 public:
  // This is called with the rows that are about to be erased.
  using BeforeErase = std::function<void(Keys)>;

  struct Bounds {
    std::uint64_t rows_max = 0;  // This arc's share of `max_rows`.
    std::uint64_t tombstones_min = 0;
  };

  // Call this for each write or erasure in a table that does not need stamps.
  static void OnUnstampedChange(ArcState& state, Shard& shard, const TableSpec& spec);

  TableRetention(ArcState& state, Shard& shard, const Bounds& bounds, BeforeErase before_erase);

  // Each of `keys` must have a row now.
  void OnWritten(const TableSpec& spec, std::span<const Key> keys);
  // Each of `keys` must have had a row until now.
  void OnErased(const TableSpec& spec, std::span<const Key> keys);
  // `memory_full` says that some member of the chain has no memory to spare.
  void OnTick(const TableSpec& spec, Duration elapsed, bool memory_full);
  // Stops tracking the changes since all exports so far, to save memory. Their tokens then fail.
  void ForgetChanges(const TableSpec& spec);

 private:
  // No valid token can ask for a change that is stamped with an earlier export than this.
  std::uint64_t FirstTrackedExport(const TableSpec& spec) const;
  bool RecordsChanges(const TableSpec& spec) const {
    return spec.exports.last >= FirstTrackedExport(spec);
  }
  Duration AdvanceClock();
  void Erase(const TableSpec& spec, std::span<const Key> keys);
  void Evict(const TableSpec& spec);
  void FindOldest(std::size_t count);
  void TrimTombstones(std::uint64_t bound);
  // Returns whether the sweep has more pages.
  bool SweepPage(const TableSpec& spec);

  ArcState& state_;
  Shard& shard_;
  Rows& rows_;
  Stamps& stamps_;
  const Bounds bounds_;
  const BeforeErase before_erase_;
  Duration now_;
  std::uint64_t rows_peak_ = 0;
  std::uint64_t stamps_peak_;
  bool memory_full_ = false;

  // The candidates for eviction that FindOldest last found, with the oldest at the back.
  std::vector<std::pair<Duration, Key>> oldest_;
  WriteCounts write_counts_;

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
};

}  // namespace cr::server
