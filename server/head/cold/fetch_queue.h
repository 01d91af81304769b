#pragma once

#include <absl/functional/function_ref.h>

#include <deque>
#include <functional>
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
  // What would become of a write that ran now. Rows move only for one that would be applied, since
  // a move takes as much memory and disk as the write itself.
  enum class Prospect { kApplied, kOutOfTurn, kCongested };
  using Foresee = std::function<Prospect(const Write&)>;

  FetchQueue(ArcState& state, const ClusterMap& map, Replies& replies, RowFetcher& fetcher,
             Foresee foresee)
      : state_(state),
        map_(map),
        replies_(replies),
        fetcher_(fetcher),
        foresee_(std::move(foresee)) {}

  // Returns true if the slice may run now, and otherwise takes it.
  template <typename Slice>
  [[nodiscard]] bool Pass(Slice& slice) {
    if (waiting_.empty() && !RowFetcher::MayBeCold(slice.runs)) return true;
    RowFetcher::Fetch fetch;
    const bool behind = waiting_.contains(slice.origin.connection);
    if (!behind) {
      if (Prepare(slice, fetch)) return true;
    } else {
      // This wait may be long, and the slice is a small part of its frame.
      OwnRuns(slice);
      LookAhead(slice, fetch);
    }
    waiting_[slice.origin.connection].push_back({std::move(slice), std::move(fetch), behind});
    return false;
  }
  // Whether a slice waits for memory, and so gets no wake-up.
  bool congested() const { return congested_; }
  // Call this after a wake-up, and now and then while `congested`. It calls `run` for each slice
  // that may run now.
  void Resume(absl::FunctionRef<void(AnySlice)> run);

  void OnTick();
  void OnClientGone(ConnectionId connection) { waiting_.erase(connection); }
  // Answers every waiting slice with NOT_HEAD.
  void RedirectAll();

 private:
  struct Waiting {
    AnySlice slice;
    RowFetcher::Fetch fetch;
    bool owns_runs = false;
    int ticks = 0;
  };

  // These return whether the slice may run now.
  bool Prepare(const Write& write, RowFetcher::Fetch& fetch);
  bool Prepare(const Read& read, RowFetcher::Fetch& fetch);
  // A pull begins its look-up while it waits. A push does not, since it mostly has the keys of a
  // pull before it.
  static void LookAhead(const Write&, RowFetcher::Fetch&) {}
  void LookAhead(const Read& read, RowFetcher::Fetch& fetch) {
    if (fetcher_.pulls_move_rows() && !congested_) std::ignore = fetcher_.Find(read.runs, fetch);
  }

  ArcState& state_;
  const ClusterMap& map_;
  Replies& replies_;
  RowFetcher& fetcher_;
  const Foresee foresee_;
  bool congested_ = false;
  ConnectionId last_served_{};
  std::map<ConnectionId, std::deque<Waiting>> waiting_;  // No queue is empty.
};

}  // namespace cr::server
