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

// Returns the error for a request that a later one of the same session has made obsolete.
Status Superseded();

// Tracks when the manager last heard of each session, and finds those that have fallen silent. Its
// state is only in memory. Reports about a session that was not added are ignored.
class SessionWatch {
 public:
  // The kinds of request that would do harm if they arrived late, on a connection that their client
  // has abandoned.
  enum class RequestKind : std::uint8_t { kSuspend, kOffer, kTake, kStage, kPublish, kConfigure };

  // `now` is the manager's clock.
  explicit SessionWatch(const Duration& now) : now_(now) {}

  void Add(SessionId session, Duration timeout);
  void Remove(SessionId session);

  void HeardDirectly(SessionId session, ConnectionId connection);
  void HeardByServer(SessionId session, Duration silent);
  void SetIteration(SessionId session, Iteration iteration);
  // Returns the id of the session's latest request of this kind, for the caller to update. The
  // session must have been added. The id is not stored, since no connection outlasts the manager.
  std::uint64_t& Latest(SessionId session, RequestKind kind, TableId table = {});
  // `by_peer` means that the manager did not close the connection, so the client is probably dead.
  void OnGone(ConnectionId connection, bool by_peer);

  // Gives every session a fresh timeout. Call this while the manager cannot tell a silent client
  // from its own isolation.
  void ResetTimeouts();
  // Lists the sessions that the polls from `next_poll` on will ask the servers about.
  void ListSuspects(PollNumber next_poll);
  std::span<const SessionId> suspects() const { return suspects_; }
  // Returns the sessions whose timeout has passed, as confirmed by the polls up to `answered`.
  std::vector<SessionId> Expired(PollNumber answered) const;

  bool Connected(SessionId session) const;
  // Returns nothing until the client has reported an iteration to this run of the manager.
  std::optional<Iteration> IterationOf(SessionId session) const;

 private:
  struct Watched {
    Duration timeout{};
    Duration heard{};
    ConnectionId connection{};
    bool hung_up = false;
    std::map<std::pair<RequestKind, TableId>, std::uint64_t> latest;
    std::optional<Iteration> iteration;
    // The first poll that listed the session as overdue.
    std::optional<PollNumber> overdue_from;

    Duration Timeout() const;
  };

  Watched* Find(SessionId session);

  const Duration& now_;
  std::map<SessionId, Watched> sessions_;
  std::set<std::pair<ConnectionId, SessionId>> by_connection_;
  std::vector<SessionId> suspects_;
};

}  // namespace cr::membership
