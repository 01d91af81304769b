#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/map/cluster_map.h"
#include "core/map/range_clock.h"
#include "server/cold/cold_layer.h"
#include "server/cold/reference_clock.h"
#include "server/rows/rows.h"
#include "server/state/body_slab.h"
#include "server/state/row_observer.h"
#include "server/state/stamps.h"

namespace cr::server {

// What an arc remembers of one session: its entry of the range vector clock.
struct SessionRecord {
  // A refusal is kept until the session confirms it, so that a retry is refused too.
  struct Refusal {
    Sequence sequence{};
    Status reason;
  };

  Sequence sequence{};
  RangeClock clock;
  std::vector<Refusal> refusals;
  std::array<bool, 2> listed{};  // For each Tracker, whether Shard::changed lists the record.
};

// The rows of a shard, and the memory that they and their stamps take.
struct ShardUsage {
  std::uint64_t rows = 0;
  std::uint64_t bytes = 0;
  std::uint64_t movable_bytes = 0;  // The part of `bytes` that could move to disk.
};

// What a sparse shard replicates besides its rows. It is stored and sent as it lies in memory.
struct ShardSummary {
  std::uint64_t cold_rows = 0;         // The rows that are not in memory.
  std::uint32_t has_cold_records = 0;  // Whether any row has ever moved out.
  // The TableSpec::erasing_round for which every row in memory has a stamp.
  std::uint32_t erasing_round = 0;
  // Writes before this time had no stamps, so no row counts as older.
  Duration stamped_from{};

  bool operator==(const ShardSummary&) const = default;
};

// The changes to a shard's cold side that a Tracker has yet to take.
struct ColdChanges {
  bool summary = false;
  std::vector<Bytes> blocks;
};

// One table on one arc. A sequential table's records have its sequences and clocks. Another table
// has a record only for a worker that has ended iterations of that table alone, with their clock.
struct Shard {
  TableId table{};
  bool plugin = false;  // Whether its updater is a user's.
  bool sequential = false;
  // Whether ArcState lists the shard as changed, for each Tracker and then for MeasureChanged.
  std::array<bool, 3> listed{};
  std::unique_ptr<Rows> rows;  // Those in memory.
  ShardSummary summary;
  std::unique_ptr<Stamps> stamps;  // Null until the table first needs them.
  std::map<SessionId, SessionRecord> sessions;
  std::array<std::vector<SessionId>, 2> changed;  // By Tracker. Includes erased sessions.
  std::array<ColdChanges, 2> cold_changes;        // By Tracker.
  ReferenceClock references;
  ShardUsage measured;
  std::unique_ptr<RowObserver> observer;  // Null unless the table is read with a max_age.

  std::uint64_t RowCount() const { return rows->RowCount() + summary.cold_rows; }
  // The head must call this before it changes, makes or erases the rows of `keys`.
  void BeforeChange(Keys keys) const {
    if (observer != nullptr) observer->BeforeChange(*rows, keys);
  }
  const SessionRecord* Find(SessionId session) const;
  // Frees the export marks if the stamps say that no token is valid any more.
  void DropUselessMarks(const TableSpec& spec) const;
};

// All that is replicated and stored for one arc, and its encoding.
//
// A "body" is a run of sections, each with some of one table's session records and an image of some
// of its rows, or with an image of its stamps, its summary, or a block of its cold records. Deltas,
// copy pages and checkpoint pages are all bodies, applied by overwriting. arc_bodies.cc has their
// layout.
class ArcState {
 public:
  // A pass over all that is in memory: first all clocks and summaries, then each table's rows and
  // stamps.
  struct Pass {
    bool unsaved_only = false;  // Whether to leave out the rows and stamps that count as saved.
    bool clocks_done = false;
    std::vector<TableId> tables;  // The tables still to visit, taken from the back.
    bool rows_done = false;       // Whether only the stamps of tables.back() are left.
    Rows::Cursor cursor;
  };

  explicit ArcState(ArcId arc);

  // The table must be in the map.
  Shard& Open(TableId table, const ClusterMap& map) {
    const auto found = index_.find(table);
    return found != index_.end() ? *found->second : Create(table, map);
  }
  // A shard with no table and no rows. Its records have what all tables that are not sequential
  // share: each session's sequence, and the base of its clocks.
  Shard& common() { return *common_; }
  const Shard& common() const { return *common_; }
  // The worker's clock over a range of the shard, which may be the common one.
  Iteration ClockOf(const WorkerInfo& worker, const Shard& shard, KeyRange range) const;
  Stamps& StampsOf(Shard& shard);
  std::span<Shard* const> stamped_shards() const { return stamped_; }
  const std::map<TableId, Shard>& shards() const { return shards_; }
  // Adopts a table's new settings, or forgets a dropped table. Returns whether it freed a shard.
  bool OnTableChanged(TableId table, const ClusterMap& map);
  // The arc's cold records then are those of `cold`.
  void Clear(std::shared_ptr<ColdRows> cold);
  void Clear() { Clear(std::make_shared<ColdRows>(ColdCopy{arc_})); }
  const std::shared_ptr<ColdRows>& cold() const { return cold_; }
  // Whether cold records have been added or dropped since the last call.
  bool TakeColdChanged() { return std::exchange(cold_changed_, false); }
  std::vector<TableId> TablesWithColdRecords() const;

  // The head must call NoteChange for each shard whose rows or stamps it changes, and Change for
  // each record. No delta would hold the change otherwise.
  SessionRecord& Change(Shard& shard, SessionId session);
  void NoteChange(Shard& shard) {
    uncut_ = true;
    for (std::size_t list = 0; list < changed_.size(); ++list) ListAsChanged(shard, list);
  }
  // These two note the change themselves.
  ShardSummary& ChangeSummary(Shard& shard);
  void AddColdRecords(Shard& shard, Bytes block);
  // The shards that have changed since they were last measured.
  std::span<Shard* const> changed_shards() const { return changed_[kUnmeasured]; }
  // Returns the sessions that have a record, some perhaps more than once.
  std::vector<SessionId> Sessions() const;
  void DropSession(SessionId session);
  // Drops every record with no note of change, before a pass that brings all of them is applied.
  void ForgetSessions();
  bool HasUncutChanges() const { return uncut_; }

  void Track(Tracker tracker, bool on);
  bool tracking(Tracker tracker) const { return tracking_[Raw(tracker)]; }
  // Returns a body of the changes since the last call. The body is empty while the tracker is off.
  Bytes TakeChanges(Tracker tracker);
  // The same for Tracker::kDelta, in the memory of `slab` if the body is small.
  Bytes TakeDelta(BodySlab& slab);
  std::optional<Bytes> NextPage(Pass& pass, std::size_t bytes_max);
  // The body of a copy's page that holds one block of cold records.
  static Bytes ColdPage(TableId table, const Bytes& block);
  // These two work as those of Rows do.
  void MarkAllSaved();
  std::uint64_t UnsavedBytes() const;
  // Skips tables that the map does not list, since they were dropped. A malformed body changes
  // nothing. Nor does a body that needs other plugins, which fails with kFailedPrecondition.
  // A log that is replayed leaves out the cold records that the disk already has.
  enum class ColdRecords { kApply, kLeaveOut };
  Status Apply(const Bytes& body, const ClusterMap& map,
               ColdRecords cold_records = ColdRecords::kApply);

  // Calls Rows::NumberInKeyOrder on all rows and stamps, after an arc of version 1 is loaded.
  void NumberRowsInKeyOrder();

  // These two cover what is in memory.
  std::uint64_t Digest() const;
  std::uint64_t ImageBytes() const;
  // About what the cold rows would add to a copy.
  std::uint64_t ColdBytes() const;

  // These measure shards anew, and call `visit(table, usage before, usage now)` for each. Totals
  // can be kept up to date with MeasureChanged, unless shards_lost() calls for a new count.
  using UsageVisitor = absl::FunctionRef<void(TableId, const ShardUsage&, const ShardUsage&)>;
  void MeasureChanged(UsageVisitor visit);
  // Gives every shard's earlier usage as zero.
  void MeasureAll(UsageVisitor visit);
  bool shards_lost() const { return shards_lost_; }

 private:
  static constexpr std::size_t kUnmeasured = kTrackers.size();

  void WriteChanges(Tracker tracker, ByteWriter& out);
  Shard& Create(TableId table, const ClusterMap& map);
  void ListAsChanged(Shard& shard, std::size_t list) {
    if (shard.listed[list] || (list != kUnmeasured && !tracking_[list])) return;
    shard.listed[list] = true;
    changed_[list].push_back(&shard);
  }
  void ListAsChanged(Shard& shard, SessionId session, SessionRecord* record, Tracker tracker);

  ArcId arc_;
  std::shared_ptr<ColdRows> cold_;
  std::unique_ptr<Shard> common_;
  std::map<TableId, Shard> shards_;
  absl::flat_hash_map<TableId, Shard*> index_;
  std::vector<Shard*> stamped_;
  // Deltas, ticks and heartbeats visit only these, so an idle table costs them nothing. The lists
  // are indexed as Shard::listed is.
  std::array<std::vector<Shard*>, 3> changed_;
  std::array<bool, 2> tracking_{};
  std::size_t recent_delta_bytes_ = 0;
  bool uncut_ = false;
  bool cold_changed_ = false;
  bool shards_lost_ = true;
};

}  // namespace cr::server
