#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "core/map/cluster_map.h"
#include "core/map/range_clock.h"
#include "server/rows/rows.h"
#include "server/state/stamps.h"

namespace cr::server {

// What an arc remembers of one session in one table: its entry of the range vector clock.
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

// One table on one arc.
struct Shard {
  std::unique_ptr<Rows> rows;
  std::unique_ptr<Stamps> stamps;  // Null until the table first needs them.
  bool plugin = false;             // Whether its updater is a user's.
  std::map<SessionId, SessionRecord> sessions;
  std::array<std::vector<SessionId>, 2> changed;  // By Tracker. Includes erased sessions.

  const SessionRecord* Find(SessionId session) const;
  // The worker's clock over the range, which is never below its start.
  Iteration ClockOf(const WorkerInfo& worker, KeyRange range) const;
};

// All that is replicated and stored for one arc, and its encoding.
//
// A "body" is a run of sections, each with some of one table's session records and an image of some
// of its rows, or with an image of its stamps. Deltas, copy pages and checkpoint pages are all
// bodies, applied by overwriting.
class ArcState {
 public:
  // A pass over the whole state: first all clocks, then each table's rows and stamps.
  struct Pass {
    bool clocks_done = false;
    std::vector<TableId> tables;  // The tables still to visit, taken from the back.
    bool rows_done = false;       // Whether only the stamps of tables.back() are left.
    Rows::Cursor cursor;
  };

  explicit ArcState(ArcId arc) : arc_(arc) {}

  // The table must be in the map.
  Shard& Open(TableId table, const ClusterMap& map);
  Stamps& StampsOf(Shard& shard) const;
  const std::map<TableId, Shard>& shards() const { return shards_; }
  // Adopts a table's new settings, or forgets a dropped table. Returns whether it freed a shard.
  bool OnTableChanged(TableId table, const ClusterMap& map);
  void Clear();

  // The head must call Change or NoteChange with every write. Nothing else makes HasUncutChanges
  // true, so a write with neither would wait for another to get into a delta.
  SessionRecord& Change(Shard& shard, SessionId session);
  void NoteChange() { uncut_ = true; }
  void DropSession(SessionId session);
  bool HasUncutChanges() const { return uncut_; }

  void Track(Tracker tracker, bool on);
  // Returns a body of the changes since the last call. The body is empty while the tracker is off.
  Bytes TakeChanges(Tracker tracker);
  std::optional<Bytes> NextPage(Pass& pass, std::size_t bytes_max) const;
  // Skips tables that the map does not list, since they were dropped. A malformed body changes
  // nothing. Nor does a body that needs other plugins, which fails with kFailedPrecondition.
  Status Apply(const Bytes& body, const ClusterMap& map);

  // Calls Rows::NumberInKeyOrder on all rows and stamps, after an arc of version 1 is loaded.
  void NumberRowsInKeyOrder();

  std::uint64_t Digest() const;
  std::uint64_t ImageBytes() const;

 private:
  void ListAsChanged(Shard& shard, SessionId session, SessionRecord* record, Tracker tracker) const;

  ArcId arc_;
  std::map<TableId, Shard> shards_;
  std::array<bool, 2> tracking_{};
  bool uncut_ = false;
};

}  // namespace cr::server
