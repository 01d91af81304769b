#pragma once

#include <deque>
#include <utility>

#include "replication/replica.h"
#include "server/head/lane_memory.h"
#include "server/state/arc_state.h"

namespace cr::server {

// Decides, at a head, whether its chain has the memory for a write. Followers cannot refuse a
// delta, so it goes by the member with the least.
class Budget {
 public:
  Budget(Room& room, const replication::Replica& replica) : room_(room), replica_(replica) {}
  Budget(const Budget&) = delete;
  ~Budget();

  std::int64_t Free() const { return std::min(room_.free(), replica_.free_behind()); }

  // Exact only where that could matter.
  Rows::Growth GrowthOf(Keys keys, const TableSpec& spec, const Shard& shard) const;
  // Whether there is no telling until the deltas that are on their way have been acknowledged.
  bool MustWait(const Rows::Growth& growth) const;
  // Whether too much is on its way already for a write of this many rows, new or not.
  bool Congested(std::size_t rows, const Shard& shard) const;
  void NoteWritten(std::size_t rows, const Shard& shard);
  // If there is room, counts the write as made.
  bool Take(const Rows::Growth& growth);
  // The same for memory that only the head needs.
  bool TakeHere(std::uint64_t bytes);
  void AfterCommit();
  void OnTick(Duration elapsed);

 private:
  struct Transit {
    DeltaIndex index;
    std::uint64_t bytes = 0;
    Duration age{};
  };

  void EndTransit();

  Room& room_;
  const replication::Replica& replica_;
  // This arc's part of Room::unconfirmed, by the delta that holds it.
  std::deque<std::pair<DeltaIndex, std::uint64_t>> unconfirmed_;
  std::deque<Transit> transit_;  // Likewise, of Room::in_transit.
  Transit stuck_{};  // What has left `transit_` without committing. It holds up this arc alone.
};

}  // namespace cr::server
