#pragma once

#include <map>

#include "server/head/captures.h"
#include "server/head/table_retention.h"
#include "server/state/tuning.h"

namespace cr::server {

// Runs expiry, eviction and change tracking for all tables of an arc, at its head. Only the head
// erases rows, and its erasures travel in deltas, so replicas cannot disagree on what has expired.
class Retention {
 public:
  Retention(ArcId arc, ArcState& state, const ClusterMap& map, Captures& captures,
            RowFetcher& fetcher, const Tuning& tuning)
      : arc_(arc),
        state_(state),
        map_(map),
        captures_(captures),
        fetcher_(fetcher),
        tuning_(tuning) {}

  // Report each change to a table to ForTable() if the table NeedsStamps, and otherwise to
  // OnUnstampedChange. An incremental export would silently miss a change that went to neither.
  TableRetention& ForTable(TableId table, const TableSpec& spec, Shard& shard);
  void OnUnstampedChange(const TableSpec& spec, Shard& shard) {
    TableRetention::OnUnstampedChange(state_, shard, spec);
  }

  // `out_of_memory` says that some member is over its limit, and that no row is left to move out.
  void OnTick(Duration elapsed, bool out_of_memory, bool chain_keeps_up);
  // Call this after a wake-up of the fetcher.
  void Resume(bool chain_keeps_up);
  // Forgets the tables that were dropped, or whose retention has changed.
  void OnMapChanged();

 private:
  const ArcId arc_;
  ArcState& state_;
  const ClusterMap& map_;
  Captures& captures_;
  RowFetcher& fetcher_;
  const Tuning& tuning_;
  std::map<TableId, TableRetention> tables_;
};

}  // namespace cr::server
