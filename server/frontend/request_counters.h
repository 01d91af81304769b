#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <utility>
#include <vector>

#include "server/frontend/lane_stats.h"
#include "server/frontend/slices.h"

namespace cr::server {

// Counts what a lane does, in plain integers that no other thread sees. The clock is read once a
// frame and once a turn, never for each slice. No behaviour depends on the clock, so the lane stays
// deterministic.
class RequestCounters {
 public:
  // With no clock, nothing is timed.
  explicit RequestCounters(std::function<Duration()> clock) : clock_(std::move(clock)) {}

  Duration Now() const { return clock_ ? clock_() : Duration{}; }

  // Notes that a slice has its final answer. Its latency is taken at EndTurn, when answers leave.
  void OnFinished(const Origin& origin, const Status& refusal);
  void EndTurn();

  LaneCounts& counts() { return counts_; }
  const LaneCounts& counts() const { return counts_; }
  // The table must be in the map. The reference is valid until the next call.
  TableCounts& ForTable(TableId table) { return tables_[table]; }
  TableCounts CountsOf(TableId table) const;
  void OnTableDropped(TableId table) { tables_.erase(table); }

 private:
  // Slices of one frame mostly finish together, and are then timed as one run.
  struct Run {
    Origin::Kind kind;
    Duration arrived;
    std::uint64_t slices;
  };

  const std::function<Duration()> clock_;
  LaneCounts counts_;
  absl::flat_hash_map<TableId, TableCounts> tables_;
  std::vector<Run> finished_;
};

}  // namespace cr::server
