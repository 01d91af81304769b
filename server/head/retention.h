#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "server/state/arc_state.h"

namespace cr::server {

// At a head, for one table with stamps: stamps what is written, erases the rows that are too old or
// too many, and bounds the tombstones. It keeps nothing that a new head could not do without.
class Retention {
 public:
  // Called with the rows that are about to be erased.
  using BeforeErase = std::function<void(Keys)>;

  struct Bounds {
    std::uint64_t rows_max = 0;  // This arc's share of `max_rows`.
    std::uint64_t tombstones_min = 0;
  };

  // Whether a table's writes have to be stamped.
  static bool Applies(const TableSpec& spec) {
    return spec.retention.erases() || spec.exports.tracks();
  }

  // Call it for each write or erasure in a table whose writes are not stamped.
  static void OnUnstampedChange(ArcState& state, Shard& shard, const TableSpec& spec);

  Retention(ArcState& state, Shard& shard, const Bounds& bounds, BeforeErase before_erase);

  // These have a row now.
  void OnWritten(const TableSpec& spec, std::span<const Key> keys);
  // These had one.
  void OnErased(const TableSpec& spec, std::span<const Key> keys);
  // `full`: the chain has no memory to spare.
  void OnTick(const TableSpec& spec, Duration elapsed, bool full);
  // Gives up on the changes since every export so far, to save memory.
  void ForgetChanges(const TableSpec& spec);

 private:
  // Changes stamped with an earlier export than this are of no use to anyone.
  std::uint64_t FirstUseful(const TableSpec& spec) const;
  bool Records(const TableSpec& spec) const { return spec.exports.last >= FirstUseful(spec); }
  Duration NextTime();
  void Erase(const TableSpec& spec, std::span<const Key> keys);
  void Evict(const TableSpec& spec);
  void FindOldest(std::size_t count);
  void ShedTombstones(std::uint64_t bound);
  bool SweepPage(const TableSpec& spec);

  ArcState& state_;
  Rows& rows_;
  Stamps& stamps_;
  const Bounds bounds_;
  const BeforeErase before_erase_;
  Duration now_;
  std::uint64_t rows_most_ = 0;
  std::uint64_t stamps_most_;
  bool full_ = false;

  // The oldest rows when they were last looked for, oldest last.
  std::vector<std::pair<Duration, Key>> oldest_;

  // A pass over the stamps, spread over time.
  struct Sweep {
    Duration began;
    Duration length;
    std::uint64_t pages;
    std::uint64_t pages_done = 0;
    Rows::Cursor cursor;
    bool over = false;
  };
  std::optional<Sweep> sweep_;
  std::uint64_t swept_for_ = 0;  // FirstUseful() when the last one began.
};

// Answers a scan for what changed since an export, as core/proto/data.proto lays it out. Returns
// how many keys it wrote.
//
// Invariant: each change since export N has a stamp of N or later, or else the arc's `forgotten` is
// at least N. So the scan also tells, with no tracking, that a table has not been written since.
Result<std::size_t> ScanChanges(const Shard& shard, const TableSpec& spec, std::uint32_t since,
                                KeyRange range, std::size_t rows_max, ByteWriter& out);

}  // namespace cr::server
