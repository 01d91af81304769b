#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "core/base/network.h"
#include "membership/servers/liveness.h"

namespace cr::membership {

// The answer to a request that a later one of its session has made obsolete.
Status Overtaken();

// What the manager has heard of each session, and which have fallen silent. Kept only in memory.
// News of a session that it does not watch is ignored.
class SessionWatch {
 public:
  // Requests that would do harm if they came late, on a connection that their client has given up.
  enum class Step : std::uint8_t { kSuspend, kOffer, kTake, kStage, kPublish, kConfigure };

  // `now` is the manager's clock.
  explicit SessionWatch(const Duration& now) : now_(now) {}

  void Add(SessionId session, Duration timeout);
  void Remove(SessionId session);

  void HeardDirectly(SessionId session, ConnectionId connection);
  void HeardByServer(SessionId session, Duration silent);
  void SetIteration(SessionId session, Iteration iteration);
  // Where to keep the id of the latest such request, for a session that it watches. It need not
  // outlast the manager, since no connection does.
  std::uint64_t& Latest(SessionId session, Step step, TableId table = {});
  // `by_peer` if the manager did not close it: the client is then most likely dead.
  void OnGone(ConnectionId connection, bool by_peer);

  // Gives every session a fresh timeout: for when the manager is in no position to judge.
  void Pardon();
  // Draws up the suspects for the polls from `next_poll` on.
  void Sweep(PollNumber next_poll);
  std::span<const SessionId> suspects() const { return suspects_; }
  // Those past their timeout, as confirmed by polls up to `answered`.
  std::vector<SessionId> Expired(PollNumber answered) const;

  bool Connected(SessionId session) const;
  // Nothing until its client has told this run of the manager.
  std::optional<Iteration> IterationOf(SessionId session) const;

 private:
  struct Watched {
    Duration timeout{};
    Duration heard{};
    ConnectionId connection{};
    bool hung_up = false;
    std::map<std::pair<Step, TableId>, std::uint64_t> latest;
    std::optional<Iteration> iteration;
    std::optional<PollNumber> overdue_from;  // The first poll to list it after its timeout.

    Duration Timeout() const;
  };

  Watched* Find(SessionId session);

  const Duration& now_;
  std::map<SessionId, Watched> sessions_;
  std::set<std::pair<ConnectionId, SessionId>> by_connection_;
  std::vector<SessionId> suspects_;
};

}  // namespace cr::membership
