#pragma once

#include <map>

#include "server/head/round_slots.h"
#include "server/head/write_applier.h"

namespace cr::server {

// Runs the rounds of an arc's sequential tables. A rank's push waits in a slot until no other rank
// can add to its iteration, and then all the slots of that iteration are applied as one update.
class Rounds {
 public:
  Rounds(ArcState& state, const ClusterMap& map, Replies& replies, WriteApplier& applier,
         RowFetcher& fetcher)
      : state_(state), map_(map), replies_(replies), applier_(applier), fetcher_(fetcher) {}

  // Whether the predecessor of `write` is the last slice in its session's slot.
  bool ContinuesSlot(const Write& write) const;
  // Takes an admitted write to a sequential table, and applies every round that it completes.
  void OnWrite(Write write, const TableSpec& spec, Shard& shard);

  // Refuses the slots of dropped tables and ended sessions, and applies the rounds that are ready.
  void OnMapChanged();
  // Call this after a wake-up of the fetcher.
  void RetryFetching();
  void OnClientGone(ConnectionId connection);
  void OnTick();
  // Answers every waiting slice with NOT_HEAD.
  void RedirectAll();

 private:
  void ApplyReadyRounds(RoundSlots& slots, const TableSpec& spec, Shard& shard);

  ArcState& state_;
  const ClusterMap& map_;
  Replies& replies_;
  WriteApplier& applier_;
  RowFetcher& fetcher_;
  std::map<TableId, RoundSlots> tables_;
  std::map<TableId, RowFetcher::Fetch> fetches_;  // Of the rounds that wait only for cold rows.
};

}  // namespace cr::server
