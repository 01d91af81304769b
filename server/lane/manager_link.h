#pragma once

#include <map>
#include <set>
#include <string>

#include "server/lane/arc_table.h"
#include "server/lane/lane.h"
#include "server/lane/usage_totals.h"

namespace cr::server {

// A lane's connection to the manager. It finds the leading manager, registers the lane, and sends
// heartbeats.
class ManagerLink {
 public:
  ManagerLink(const LaneOptions& options, std::uint32_t lane, Network& network, ArcContext& context,
              const ArcTable& arcs, const Provenance& provenance)
      : options_(options),
        lane_(lane),
        network_(network),
        context_(context),
        arcs_(arcs),
        provenance_(provenance) {}

  ConnectionId connection() const { return connection_; }
  bool accepted() const { return accepted_; }
  bool leaving() const { return leaving_; }
  // The memory of the lane's rows, as of the last heartbeat.
  std::uint64_t reported_memory_bytes() const { return usage_.memory_bytes(); }
  // Returns the time since the manager last showed, by a poll, that it has no newer map.
  Duration since_poll() const { return now_ - polled_at_; }

  // Call this for every frame from the manager.
  void OnHeard() { silent_ = {}; }
  Status OnPoll(const Frame& frame);
  // Returns an error if the server must stop: another folder holds this server's identity, or every
  // manager has refused a server that none has ever accepted.
  Status OnClosed(const Status& reason);
  // Returns false if the manager has been silent so long that the connection should be closed.
  bool OnTick(Duration elapsed);
  void Flush();

  // A client says that these sessions are alive.
  void OnSessionsHeard(ConnectionId client, std::vector<SessionId> sessions);
  void OnClientGone(ConnectionId client) { heard_.erase(client); }

  void Leave();
  bool HandedOver() const { return leaving_ && (may_stop_ || !accepted_); }

 private:
  struct Heard {
    std::vector<SessionId> sessions;
    Duration at{};
  };

  void Register();
  void SendHeartbeat();

  const LaneOptions& options_;
  const std::uint32_t lane_;
  Network& network_;
  ArcContext& context_;
  const ArcTable& arcs_;
  UsageTotals usage_;
  // The tables of the last heartbeat, serialized, which idle tables so need not be again.
  std::string listed_tables_;
  OverflowCounts listed_overflows_;
  const Provenance& provenance_;

  ConnectionId connection_{};
  std::size_t attempts_ = 0;
  std::size_t refusals_ = 0;
  bool accepted_ = false;
  bool ever_accepted_ = false;
  std::set<std::string> logged_errors_;  // Each error is logged only once.
  Duration now_{};
  Duration connect_at_{};
  Duration backoff_{};
  Duration silent_{};
  Duration heartbeat_at_{};
  Duration polled_at_{};
  Duration disk_wait_{};  // The longest wait for the disk since the last heartbeat.

  std::uint64_t poll_ = 0;
  std::vector<SessionId> suspects_;
  bool want_holdings_ = false;
  std::vector<ServerId> unreachable_;
  std::map<ConnectionId, Heard> heard_;
  bool leaving_ = false;
  bool may_stop_ = false;
};

}  // namespace cr::server
