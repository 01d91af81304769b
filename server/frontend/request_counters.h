#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <utility>
#include <vector>

#include "server/frontend/lane_stats.h"
#include "server/frontend/slices.h"

namespace cr::server {

// Counts what a lane does, in plain integers that no other thread sees. The clock is read once for
// a frame and once for a turn, never for a slice, and nothing but these figures depends on it.
class Meter {
 public:
  // With no clock, nothing is timed.
  explicit Meter(std::function<Duration()> clock) : clock_(std::move(clock)) {}

  Duration Now() const { return clock_ ? clock_() : Duration{}; }

  // A slice has its final answer, which leaves at the end of this turn.
  void OnFinished(const Origin& origin, const Status& refusal);
  void EndTurn();

  Counts& counts() { return counts_; }
  const Counts& counts() const { return counts_; }
  // For a table in the map. Valid until the next call.
  TableCounts& Of(TableId table) { return tables_[table]; }
  TableCounts Read(TableId table) const;
  void OnTableDropped(TableId table) { tables_.erase(table); }

 private:
  // Slices of one frame mostly finish together.
  struct Run {
    Origin::Kind kind;
    Duration arrived;
    std::uint64_t slices;
  };

  const std::function<Duration()> clock_;
  Counts counts_;
  absl::flat_hash_map<TableId, TableCounts> tables_;
  std::vector<Run> finished_;
};

}  // namespace cr::server
