#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/network.h"
#include "transport/loop.h"
#include "transport/shared_memory/invitation.h"
#include "transport/stream/address.h"
#include "transport/stream/reactor.h"
#include "transport/verbs/verbs.h"

namespace cr::transport {

// The progress of one outgoing connection, until its handshake passes.
struct Dial {
  // Whether a route over TCP moves to shared memory.
  enum class Sharing { kNever, kIfPossible, kRequired };
  struct Route {
    SocketAddress address;
    bool verbs = false;
    Sharing sharing = Sharing::kNever;
  };

  Endpoint endpoint;
  Duration deadline{};         // The deadline for all routes together.
  Duration route_deadline{};   // The deadline for the current route.
  std::optional<Route> route;  // The route being tried.
  std::deque<Route> untried;
  std::optional<shared_memory::Invitation> invitation;  // The current route's.
  Status failure;                                       // Why the last route failed.
  Status verbs_failure;                                 // Why verbs was given up, if it was.
};

// Chooses the routes by which one loop tries to reach a peer: each of its addresses over verbs,
// then each over TCP, as the Kind allows. Shared memory, which is reached through TCP, comes before
// both. Times are the loop's.
class Dialer {
 public:
  Dialer(Kind kind, Reactor& reactor) : kind_(kind), reactor_(reactor) {}

  // Opens the devices on first use, so that a process that needs only TCP never loads rdma-core.
  Result<Verbs*> verbs();

  void Plan(Dial& dial, const std::vector<SocketAddress>& addresses, Duration now);
  // Returns a stream for the next route or, if none is left, why the last one failed.
  Result<std::unique_ptr<Stream>> Next(Dial& dial, Duration now);

  // These report the outcome of the current route. A route has stalled if it timed out, or if the
  // Node gave up first.
  void OnPassed(const Dial& dial);
  void OnFailed(Dial& dial, const Status& reason);
  void OnStalled(Dial& dial, Duration now);
  // The peer was reached, but the route is given up for want of shared memory.
  static void OnNotShared(Dial& dial);

 private:
  Kind kind_;
  Reactor& reactor_;
  std::optional<Result<std::unique_ptr<Verbs>>> verbs_;
  // A Node may give up on a silent connection before the Dialer does, and would then never get as
  // far as TCP. So after a stall, verbs is skipped until this time, or until TCP fails too.
  absl::flat_hash_map<std::string, Duration> avoid_verbs_until_;
  absl::flat_hash_set<std::string> explained_;  // The addresses whose fallback has been logged.
};

}  // namespace cr::transport
