#pragma once

#include <map>
#include <vector>

#include "server/head/captures.h"
#include "server/head/retention.h"
#include "server/head/rounds.h"
#include "server/head/sketch.h"
#include "server/state/tuning.h"

namespace cr::server {

// Makes every change to the rows of an arc at its head, with all that has to go with one:
// admission, copies for snapshots, stamps, eviction, and undoing the work of an updater that fails.
class Editor {
 public:
  Editor(ArcId arc, ArcState& state, const ClusterMap& map, const Tuning& tuning)
      : arc_(arc),
        state_(state),
        map_(map),
        tombstones_min_(tuning.tombstones_min),
        captures_(state, map, tuning.page_bytes) {}

  // The memory that Admit would take for a new sketch.
  std::uint64_t SketchBytesFor(const Write& write, const TableSpec& spec) const;
  // Counts the keys that have no row, and takes those out of `write` that are not yet to have one.
  void Admit(Write& write, const TableSpec& spec, const Shard& shard);

  // These return the keys whose rows they left as they were, because they would have overflowed.
  // After an error, all rows are as they were.
  Result<std::vector<Key>> Apply(const Write& write, const TableSpec& spec, Shard& shard);
  Result<std::vector<Key>> Apply(const Rounds::Round& round, const TableSpec& spec, Shard& shard);

  // `free` is as Budget::Free gives it.
  void OnTick(Duration elapsed, std::int64_t free);
  // Forgets the tables that were dropped.
  void OnMapChanged();

  Captures& captures() { return captures_; }

 private:
  // `change` writes the rows of `parts`, and returns as Apply does.
  template <typename Change>
  Result<std::vector<Key>> WriteRows(TableId table, const TableSpec& spec, Shard& shard,
                                     std::span<const Keys> parts, bool runs_updater, Change change);
  void Erase(TableId table, const TableSpec& spec, Shard& shard, Keys keys);
  Retention& RetentionOf(TableId table, const TableSpec& spec, Shard& shard);

  const ArcId arc_;
  ArcState& state_;
  const ClusterMap& map_;
  const std::size_t tombstones_min_;
  Captures captures_;
  std::map<TableId, Retention> retentions_;
  std::map<TableId, Sketch> sketches_;
};

}  // namespace cr::server
