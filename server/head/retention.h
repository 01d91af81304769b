#pragma once

#include <map>

#include "server/head/captures.h"
#include "server/head/table_retention.h"

namespace cr::server {

// Runs expiry, eviction and change tracking for all tables of an arc, at its head. Only the head
// erases rows, and its erasures travel in deltas, so replicas cannot disagree on what has expired.
class Retention {
 public:
  // `tombstones_min` is for a table on all arcs together.
  Retention(ArcId arc, ArcState& state, const ClusterMap& map, Captures& captures,
            std::size_t tombstones_min)
      : arc_(arc), state_(state), map_(map), captures_(captures), tombstones_min_(tombstones_min) {}

  // Report each change to a table to ForTable() if the table NeedsStamps, and otherwise to
  // OnUnstampedChange. An incremental export would silently miss a change that went to neither.
  TableRetention& ForTable(TableId table, const TableSpec& spec, Shard& shard);
  void OnUnstampedChange(const TableSpec& spec, Shard& shard) {
    TableRetention::OnUnstampedChange(state_, shard, spec);
  }

  // `free_bytes` is the least free memory in the chain.
  void OnTick(Duration elapsed, std::int64_t free_bytes);
  void ForgetDroppedTables();

 private:
  const ArcId arc_;
  ArcState& state_;
  const ClusterMap& map_;
  Captures& captures_;
  const std::size_t tombstones_min_;
  std::map<TableId, TableRetention> tables_;
};

}  // namespace cr::server
