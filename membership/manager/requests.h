#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "membership/chains/chain_keeper.h"
#include "membership/clients/barriers.h"
#include "membership/clients/scheduler.h"
#include "membership/clients/sessions.h"
#include "membership/servers/server_registry.h"
#include "membership/state/map_store.h"

namespace cr::membership {

// Returns the error for a request beyond the number that one connection may have pending.
Status TooManyRequests();
// Fills in the response's id and status, and serializes it.
std::string SerializeResponse(std::uint64_t request, const Status& status, pb::Response& response);

// Dispatches each client request to the part that serves it, and holds the requests that must wait
// for the servers.
class Requests {
 public:
  struct Dependencies {
    const Duration& now;
    MapStore& map_store;
    ServerRegistry& registry;
    CapacityEstimator& estimator;
    ChainKeeper& chains;
    Rollbacks& rollbacks;
    SessionWatch& watch;
    Sessions& sessions;
    Barriers& barriers;
    Scheduler& scheduler;
  };
  struct Reply {
    ConnectionId connection{};
    std::string response;  // A serialized pb::Response.
  };

  explicit Requests(const Dependencies& deps) : deps_(deps) {}

  // Each request gets one reply, unless its connection closes. `read_only` is as in Frame.
  void OnRequest(ConnectionId connection, const pb::Request& request, bool read_only);
  void OnGone(ConnectionId connection);

  // Finishes the held requests that are ready, and returns all replies since the last call. The
  // replies reflect the draft, and must not be sent before it is published. The MapStore must not
  // be writing.
  std::vector<Reply> TakeReplies();

 private:
  struct HeldReport {
    PendingRequest pending;
    PollNumber poll = 0;
    Duration since{};
  };
  struct HeldRevive {
    PendingRequest pending;
    std::vector<ArcId> arcs;
    bool empty = false;
    ServerId from{};
    bool discard = false;
    Duration since{};
    PollNumber poll = 0;
    MapVersion version{};  // The map under which `poll` was sent.
    Duration polled{};
  };

  // These return nothing if the request is held.
  std::optional<Status> Serve(PendingRequest pending, const pb::Request& request,
                              pb::Response& response);
  std::optional<Status> ServeReader(PendingRequest pending, const pb::Request& request,
                                    pb::Response& response);
  std::optional<Status> Hold(HeldReport report);
  std::optional<Status> Hold(HeldRevive revive);
  // These return whether they answered the request.
  bool Finish(const HeldReport& report);
  bool Finish(HeldRevive& revive);
  void Answer(PendingRequest pending, const Status& status, pb::Response& response);

  Dependencies deps_;
  std::vector<HeldReport> reports_;
  std::vector<HeldRevive> revives_;
  std::vector<Reply> replies_;
};

}  // namespace cr::membership
