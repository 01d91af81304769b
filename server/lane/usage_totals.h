#pragma once

#include <cstdint>
#include <map>

#include "server/lane/arc_table.h"

namespace cr::server {

// Adds up a lane's rows and memory for its heartbeats. Under one map it visits only the shards that
// have changed, so that idle tables cost nothing.
class UsageTotals {
 public:
  // Returns whether rows() may have changed.
  bool Update(const ArcTable& arcs, const ClusterMap& map);

  // For each table, the rows on the arcs that the lane leads.
  const std::map<TableId, std::uint64_t>& rows() const { return rows_; }
  std::uint64_t memory_bytes() const { return memory_bytes_; }
  std::uint64_t movable_bytes() const { return movable_bytes_; }

 private:
  void CountDenseRows(ArcId arc, const ClusterMap& map);

  MapVersion counted_under_{};
  std::map<TableId, std::uint64_t> rows_;
  std::uint64_t memory_bytes_ = 0;
  std::uint64_t movable_bytes_ = 0;
};

}  // namespace cr::server
