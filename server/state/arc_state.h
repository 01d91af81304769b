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
  // Kept until the session confirms it, so that a retry is refused too.
  struct Refusal {
    Sequence sequence{};
    Status reason;
  };

  Sequence sequence{};
  RangeClock clock;
  std::vector<Refusal> refusals;
  std::array<bool, 2> listed{};  // In Shard::changed.
};

// One table on one arc.
struct Shard {
  std::unique_ptr<Rows> rows;
  std::unique_ptr<Stamps> stamps;  // Null until the table first needs them.
  bool plugin = false;             // Whether its updater is a user's.
  std::map<SessionId, SessionRecord> sessions;
  std::array<std::vector<SessionId>, 2> changed;  // By Tracker; erased ones too.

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
    std::vector<TableId> tables;  // Those left, last first.
    bool rows_done = false;       // Of the last of them.
    Rows::Cursor cursor;
  };

  explicit ArcState(ArcId arc) : arc_(arc) {}

  // The table must be in the map.
  Shard& Open(TableId table, const ClusterMap& map);
  Stamps& StampsOf(Shard& shard) const;
  const std::map<TableId, Shard>& shards() const { return shards_; }
  // Takes up a table's new settings, or forgets it if it was dropped. Says if that freed anything.
  bool OnTableChanged(TableId table, const ClusterMap& map);
  void Clear();

  // For the head. Every write goes with a change to its session's record, or else with NoteChange,
  // which is what makes HasUncutChanges true.
  SessionRecord& Change(Shard& shard, SessionId session);
  void NoteChange() { uncut_ = true; }
  void DropSession(SessionId session);
  bool HasUncutChanges() const { return uncut_; }

  void Track(Tracker tracker, bool on);
  // A body of what changed; an empty one while the tracker is off.
  Bytes TakeChanges(Tracker tracker);
  std::optional<Bytes> NextPage(Pass& pass, std::size_t bytes_max) const;
  // Passes over tables that the map does not list: they were dropped. A body that is malformed
  // changes nothing; nor does one that the plugins at hand cannot take, with kFailedPrecondition.
  Status Apply(const Bytes& body, const ClusterMap& map);

  std::uint64_t Digest() const;
  std::uint64_t ImageBytes() const;

 private:
  void List(Shard& shard, SessionId session, SessionRecord* record, Tracker tracker) const;

  ArcId arc_;
  std::map<TableId, Shard> shards_;
  std::array<bool, 2> tracking_{};
  bool uncut_ = false;
};

}  // namespace cr::server
