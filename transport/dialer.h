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
#include "transport/stream/address.h"
#include "transport/stream/reactor.h"
#include "transport/verbs/verbs.h"

namespace cr::transport {

// The progress of one outgoing connection, until its handshake passes.
struct Dial {
  struct Route {
    SocketAddress address;
    bool verbs = false;
  };

  Endpoint endpoint;
  Duration deadline{};         // For all routes together.
  Duration route_deadline{};   // For the one being tried.
  std::optional<Route> route;  // The one being tried.
  std::deque<Route> untried;
  Status failure;        // Of the last route.
  Status verbs_failure;  // Why verbs was given up, if it was.
};

// Chooses the routes by which one loop tries to reach a peer: each of its addresses over verbs,
// then each over TCP, as the Kind allows. Times are the loop's.
class Dialer {
 public:
  Dialer(Kind kind, Reactor& reactor) : kind_(kind), reactor_(reactor) {}

  // Opened on first use, so that a process that needs only TCP never loads rdma-core.
  Result<Verbs*> verbs();

  void Plan(Dial& dial, const std::vector<SocketAddress>& addresses, Duration now);
  // A stream for the next route, or why the last one failed.
  Result<std::unique_ptr<Stream>> Next(Dial& dial, Duration now);

  // What became of the route being tried. It stalled if it timed out or the Node gave up first.
  void OnPassed(const Dial& dial);
  void OnFailed(Dial& dial, const Status& reason);
  void OnStalled(Dial& dial, Duration now);

 private:
  Kind kind_;
  Reactor& reactor_;
  std::optional<Result<std::unique_ptr<Verbs>>> verbs_;
  // A Node may give up on a silent connection before we do, and would then never get as far as
  // TCP. So after a stall, verbs is passed over until this time, or until TCP does no better.
  absl::flat_hash_map<std::string, Duration> avoid_verbs_until_;
  absl::flat_hash_set<std::string> explained_;  // Addresses whose fall-back has been logged.
};

}  // namespace cr::transport
