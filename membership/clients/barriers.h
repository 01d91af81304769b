#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "core/base/network.h"
#include "membership/state/map_store.h"

namespace cr::membership {

// Names a request that is yet to be answered.
struct Ticket {
  ConnectionId connection{};
  std::uint64_t request = 0;
};

// The answer to any request of a session that the map does not list.
Status SessionEnded();

// Who waits at which barrier. Only the count of those passed is in the map: after a restart of the
// manager, workers that still wait ask again.
class Barriers {
 public:
  // `now` is the manager's clock.
  Barriers(Ledger& ledger, const Duration& now) : ledger_(ledger), now_(now) {}

  // For a worker that the draft lists. It counts as waiting from now on, whatever it is answered.
  void Arrive(Ticket ticket, SessionId worker, std::uint64_t number);
  // For when a worker joins, leaves or is suspended, and when the group ends.
  void Recheck(GroupId group);
  // Its requests need no answers. Its workers still count as waiting.
  void OnGone(ConnectionId connection);

  // Passes the barriers that can be, and returns the answers that are due.
  std::vector<std::pair<Ticket, Status>> Settle();

 private:
  struct Waiter {
    Ticket ticket;
    SessionId worker{};
    std::uint64_t number = 0;
    Duration since{};
  };

  void Check(GroupId id);
  Status Missing(const GroupInfo& group, GroupId id) const;

  Ledger& ledger_;
  const Duration& now_;
  std::map<GroupId, std::map<SessionId, std::uint64_t>> reached_;
  std::map<GroupId, std::vector<Waiter>> waiters_;
  std::set<GroupId> unchecked_;
  Duration settled_{};
};

}  // namespace cr::membership
