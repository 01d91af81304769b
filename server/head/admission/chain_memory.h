#pragma once

#include <algorithm>
#include <deque>
#include <utility>

#include "replication/replica.h"
#include "server/head/admission/lane_memory.h"
#include "server/reads/row_fetcher.h"
#include "server/state/arc_state.h"

namespace cr::server {

// Accounts, at a head, for the memory that its writes take on every member of the chain. Followers
// cannot refuse a delta, so the member with the least free memory sets the limit.
class ChainMemory final : public RowFetcher::Transit {
 public:
  ChainMemory(LaneMemory& lane, const replication::Replica& replica)
      : lane_(lane), replica_(replica) {}
  ChainMemory(const ChainMemory&) = delete;
  ~ChainMemory() override;

  // Returns the least free memory in the chain, with the meanings that MemoryGauge gives it.
  std::int64_t FreeBytes() const { return std::min(lane_.free_bytes(), replica_.free_behind()); }

  // Whether the chain is so far from its limit that a write of `bytes` needs no accounting.
  bool HasPlentyFor(std::uint64_t bytes) const;
  // Returns what a write to `keys` would add that cannot move to disk.
  static Rows::Growth PinnedGrowth(Keys keys, const Shard& shard) {
    return shard.rows->sparse() ? Rows::Growth{} : shard.rows->GrowthOf(keys);
  }
  // Whether `growth` fits the followers' last report, but perhaps not together with the writes
  // admitted since then. The next acknowledgement will tell.
  bool NeedsFreshReport(const Rows::Growth& growth) const;
  // Whether the deltas in transit leave no memory for `bytes` more of rows, new or not.
  bool Congested(std::uint64_t bytes) const override;

  // Counts `growth` against every member, if it fits.
  [[nodiscard]] bool TryReserve(const Rows::Growth& growth);
  // Counts memory that only the head needs, if it fits.
  [[nodiscard]] bool TryReserveAtHead(std::uint64_t bytes);
  void NoteGrowth(std::uint64_t bytes) { lane_.NoteGrowth(bytes); }
  void NoteRefusal(std::uint64_t bytes) { lane_.NoteRefusal(bytes); }
  // Counts rows that the next delta will carry, until that delta commits.
  void NoteInTransit(std::uint64_t bytes);
  void NoteMoved(std::uint64_t bytes) override {
    NoteGrowth(bytes);
    NoteInTransit(bytes);
  }

  void AfterCommit();
  void OnTick(Duration elapsed);

 private:
  struct InTransit {
    DeltaIndex index;
    std::uint64_t bytes = 0;
    Duration age{};
  };

  void EndOldestTransit();
  void SetStuck(const InTransit& stuck);

  LaneMemory& lane_;
  const replication::Replica& replica_;
  // These are this arc's parts of LaneMemory's `unconfirmed_bytes` and `in_transit_bytes`, by
  // delta.
  std::deque<std::pair<DeltaIndex, std::uint64_t>> unconfirmed_;
  std::deque<InTransit> transit_;
  // The sum of the deltas that timed out of `transit_`. They hold back writes to this arc alone.
  InTransit stuck_{};
};

}  // namespace cr::server
