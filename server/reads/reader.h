#pragma once

#include <optional>
#include <vector>

#include "server/frontend/commit_queue.h"
#include "server/frontend/replies.h"
#include "server/frontend/request_counters.h"
#include "server/state/arc_state.h"

namespace cr::server {

// Serves the pulls and scans of one arc. A read is parked until the arc has the pushes that the
// read names, and until every worker of its group is within each table's delay of it. Its
// answer then waits in the CommitQueue. The reader changes no row.
class Reader {
 public:
  Reader(ArcState& state, const ClusterMap& map, Replies& replies, RequestCounters& counters,
         CommitQueue& commits)
      : state_(state), map_(map), replies_(replies), counters_(counters), commits_(commits) {}

  // `read` must have passed the checks of Requests, and must not be a capture's page.
  void OnRead(Read read);

  // Call this after the session's sequence or clock has advanced.
  void RetryBlockedBy(SessionId session);
  // Call this after a change to several sessions, or to the map.
  void RetryAll();

  // Tells clients whom their parked reads wait for.
  void OnTick();
  void OnClientGone(ConnectionId connection);
  // Answers every parked read with NOT_HEAD.
  void RedirectAll();

  bool IsParked(ConnectionId connection, std::uint64_t ticket) const;
  std::size_t parked_count() const { return parked_.size(); }

 private:
  struct Parked {
    Read read;
    WaitTimer wait;
  };

  // Returns whom the read must wait for, or nothing if it has been served, refused or sent back.
  std::optional<Blocker> TryServe(const Read& read);
  void Park(Read read, const Blocker& blocker);
  template <typename Predicate>
  void RetryIf(Predicate selects);

  ArcState& state_;
  const ClusterMap& map_;
  Replies& replies_;
  RequestCounters& counters_;
  CommitQueue& commits_;
  std::vector<Parked> parked_;  // The oldest is first.
};

}  // namespace cr::server
