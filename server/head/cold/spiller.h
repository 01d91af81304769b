#pragma once

#include <map>

#include "server/frontend/request_counters.h"
#include "server/state/arc_state.h"
#include "server/state/tuning.h"

namespace cr::server {

// Decides which sparse rows of an arc move out to disk. `free_bytes` is the least free memory in
// the chain, so the member with the least sets the pace:
//
// - Above 0, nothing moves.
// - At 0, each shard keeps the memory that it has. For each row that it gains, it loses one that
//   has not been used lately.
// - Below 0, shards give up their last pages. Those of the rows that are in use soon come back.
class Spiller {
 public:
  Spiller(ArcState& state, const ClusterMap& map, const Tuning& tuning, RequestCounters& counters)
      : state_(state), map_(map), tuning_(tuning), counters_(counters) {}

  // Call this once a turn, after its requests.
  void EndTurn(std::int64_t free_bytes) {
    if (free_bytes <= 0 || !quotas_.empty() || owed_bytes_ > 0) Enforce(free_bytes);
  }
  // Pages are given up only while `chain_keeps_up`, since a move takes memory until it commits.
  void OnTick(Duration elapsed, std::int64_t free_bytes, bool chain_keeps_up);

  // Promises to free `bytes` in this turn, for something that cannot move, if the arc has so much.
  [[nodiscard]] bool MakeRoom(std::uint64_t bytes);
  std::uint64_t MovableBytes() const;

 private:
  struct Quota {
    std::uint64_t rows_max = 0;
    std::uint64_t replaced_bytes = 0;  // The rows that lately had to make way for others.
  };

  void Enforce(std::int64_t free_bytes);
  Quota& QuotaOf(const Shard& shard);
  // The rows that lately had to make way, for each byte that the shard has in memory.
  double PressureOf(const Shard& shard) const;
  // Returns the shard with rows in memory that needs them least, or null.
  Shard* LeastPressed();
  // Moves out about `bytes` of the shard's last rows, and returns their size.
  std::uint64_t Shrink(Shard& shard, std::uint64_t bytes);
  void Free(std::uint64_t bytes);
  // Moves memory from a table that does not use it to one that lacks it.
  void Rebalance();
  void MoveOut(Shard& shard, std::span<const RowNumber> numbers);

  ArcState& state_;
  const ClusterMap& map_;
  const Tuning& tuning_;
  RequestCounters& counters_;
  std::map<TableId, Quota> quotas_;  // Empty while the chain has memory to spare.
  std::uint64_t owed_bytes_ = 0;
  Duration since_shrink_{};
  Duration since_rebalance_{};
};

}  // namespace cr::server
