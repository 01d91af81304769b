#pragma once

#include <absl/functional/function_ref.h>

#include <deque>
#include <map>
#include <variant>

#include "server/frontend/replies.h"
#include "server/reads/row_fetcher.h"

namespace cr::server {

using AnySlice = std::variant<Write, Read>;
const Origin& OriginOf(const AnySlice& slice);
// Binds the runs of a slice that has waited, and refuses those of a write to a dropped table.
void Rebind(AnySlice& slice, ArcState& state, const ClusterMap& map);

// Holds an arc's slices until their cold rows are in memory. The later slices of a connection wait
// behind its first, so to the rest of the head the wait is only a delay of the network, and P3
// needs no rule of its own. Other connections go on.
class FetchQueue {
 public:
  FetchQueue(ArcState& state, const ClusterMap& map, RowFetcher& fetcher)
      : state_(state), map_(map), fetcher_(fetcher) {}

  // Returns true if the slice may run now, and otherwise takes it.
  template <typename Slice>
  [[nodiscard]] bool Pass(Slice& slice) {
    if (waiting_.empty() && !RowFetcher::MayBeCold(slice.runs)) return true;
    RowFetcher::Fetch fetch;
    if (Begin(slice.origin, RunsToFetch(slice), fetch)) return true;
    waiting_[slice.origin.connection].push_back({std::move(slice), std::move(fetch)});
    return false;
  }
  // Call this after a wake-up. It calls `run` for each slice that may run now.
  void Resume(absl::FunctionRef<void(AnySlice)> run);

  void OnTick();
  void OnClientGone(ConnectionId connection) { waiting_.erase(connection); }
  // Answers every waiting slice with NOT_HEAD.
  void RedirectAll(Replies& replies);

 private:
  struct Waiting {
    AnySlice slice;
    RowFetcher::Fetch fetch;
    int ticks = 0;
  };

  // A push to a sequential table may wait for its round, which fetches for all ranks.
  static RowFetcher::Runs RunsToFetch(const Write& write) {
    const bool in_round = write.sequential_table != TableId{} && write.kind == WriteKind::kUpdate;
    return in_round ? RowFetcher::Runs() : write.runs;
  }
  RowFetcher::Runs RunsToFetch(const Read& read) const {
    return fetcher_.pulls_move_rows() ? read.runs : RowFetcher::Runs();
  }
  bool Begin(const Origin& origin, RowFetcher::Runs runs, RowFetcher::Fetch& fetch);

  ArcState& state_;
  const ClusterMap& map_;
  RowFetcher& fetcher_;
  std::map<ConnectionId, std::deque<Waiting>> waiting_;  // No queue is empty.
};

}  // namespace cr::server
