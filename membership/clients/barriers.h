#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "core/base/network.h"
#include "membership/clients/shared_values.h"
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
  struct Answer {
    PendingRequest pending;
    Status status;
    const SharedValues* values = nullptr;  // For Collect. They are valid until the next call.
  };

  // `now` is the manager's clock.
  Barriers(MapStore& map_store, const Duration& now) : map_store_(map_store), now_(now) {}

  // Records the arrival of `worker`, which the draft must list. The worker counts as waiting from
  // now on, whatever answer it gets.
  void Arrive(PendingRequest pending, SessionId worker, std::uint64_t number);
  // Records the value that `worker` brings to a barrier, unless that is not its group's next one.
  Status Share(SessionId worker, std::uint64_t number, const std::string& value);
  // Waits for the values of all workers, without arriving.
  void Collect(PendingRequest pending, SessionId worker, std::uint64_t number);
  // Call this when a worker joins, leaves or is suspended, and when the group ends.
  void Recheck(GroupId group);
  // Drops the connection's requests. Its workers still count as waiting.
  void OnGone(ConnectionId connection);

  // Passes the barriers that all workers have reached, and returns the answers that are due.
  std::vector<Answer> TakeAnswers();

 private:
  struct Waiter {
    PendingRequest pending;
    SessionId worker{};
    std::uint64_t number = 0;
    Duration since{};
    bool collects = false;
  };

  void Check(GroupId id);
  Status Missing(const GroupInfo& group, GroupId id) const;
  // Returns kUnavailable while the values of the group's next barrier are incomplete.
  Status CompleteValues(const GroupInfo& group, GroupId id);

  MapStore& map_store_;
  const Duration& now_;
  std::map<GroupId, std::map<SessionId, std::uint64_t>> reached_;
  std::map<GroupId, std::vector<Waiter>> waiters_;
  std::map<GroupId, SharedValues> values_;  // For each group's next barrier.
  std::set<GroupId> unchecked_;
  Duration checked_at_{};
};

}  // namespace cr::membership
