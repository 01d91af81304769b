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

// The answer to a request beyond those that one connection may have waiting.
Status TooManyRequests();
// Fills in the id and the outcome, and serializes it.
std::string Seal(std::uint64_t request, const Status& status, pb::Response& response);

// Hands each client request to the part that serves it, and holds those that wait for the servers.
class Requests {
 public:
  struct Parts {
    const Duration& now;
    Ledger& ledger;
    Roster& roster;
    Surveyor& surveyor;
    ChainKeeper& chains;
    Rollbacks& rollbacks;
    SessionWatch& watch;
    Sessions& sessions;
    Barriers& barriers;
    Scheduler& scheduler;
  };
  struct Reply {
    ConnectionId connection{};
    std::string response;  // Serialized.
  };

  explicit Requests(const Parts& parts) : parts_(parts) {}

  // Each gets one reply, unless its connection goes. `read_only` is as in Frame.
  void OnRequest(ConnectionId connection, const pb::Request& request, bool read_only);
  void OnGone(ConnectionId connection);

  // Finishes the held requests that can be, and returns all replies since the last call. They
  // reflect the draft, and must not be sent before it is published. Not while the ledger is
  // writing.
  std::vector<Reply> Settle();

 private:
  struct HeldReport {
    Ticket ticket;
    PollNumber poll = 0;
    Duration since{};
  };
  struct HeldRevive {
    Ticket ticket;
    std::vector<ArcId> arcs;
    bool empty = false;
    ServerId from{};
    bool discard = false;
    Duration since{};
    PollNumber poll = 0;
    MapVersion version{};  // Under which that poll was sent.
    Duration polled{};
  };

  // Nothing if the request is held.
  std::optional<Status> Serve(Ticket ticket, const pb::Request& request, pb::Response& response);
  std::optional<Status> ServeReader(Ticket ticket, const pb::Request& request,
                                    pb::Response& response);
  std::optional<Status> Hold(HeldReport report);
  std::optional<Status> Hold(HeldRevive revive);
  // These say whether they answered.
  bool Finish(const HeldReport& report);
  bool Finish(HeldRevive& revive);
  void Answer(Ticket ticket, const Status& status, pb::Response& response);

  Parts parts_;
  std::vector<HeldReport> reports_;
  std::vector<HeldRevive> revives_;
  std::vector<Reply> replies_;
};

}  // namespace cr::membership
