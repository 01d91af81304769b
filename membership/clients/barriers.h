#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "core/base/network.h"
#include "membership/state/map_store.h"

namespace cr::membership {

// Identifies a request that is yet to be answered.
struct PendingRequest {
  ConnectionId connection{};
  std::uint64_t request = 0;
};

// Returns the error for any request of a session that the map does not list.
Status SessionEnded();

// Tracks which worker waits at which barrier. The map stores only the number of barriers passed, so
// after a restart of the manager the waiting workers ask again.
class Barriers {
 public:
  // `now` is the manager's clock.
  Barriers(MapStore& map_store, const Duration& now) : map_store_(map_store), now_(now) {}

  // Records the arrival of `worker`, which the draft must list. The worker counts as waiting from
  // now on, whatever answer it gets.
  void Arrive(PendingRequest pending, SessionId worker, std::uint64_t number);
  // Call this when a worker joins, leaves or is suspended, and when the group ends.
  void Recheck(GroupId group);
  // Drops the connection's requests. Its workers still count as waiting.
  void OnGone(ConnectionId connection);

  // Passes the barriers that all workers have reached, and returns the answers that are due.
  std::vector<std::pair<PendingRequest, Status>> TakeAnswers();

 private:
  struct Waiter {
    PendingRequest pending;
    SessionId worker{};
    std::uint64_t number = 0;
    Duration since{};
  };

  void Check(GroupId id);
  Status Missing(const GroupInfo& group, GroupId id) const;

  MapStore& map_store_;
  const Duration& now_;
  std::map<GroupId, std::map<SessionId, std::uint64_t>> reached_;
  std::map<GroupId, std::vector<Waiter>> waiters_;
  std::set<GroupId> unchecked_;
  Duration checked_at_{};
};

}  // namespace cr::membership
