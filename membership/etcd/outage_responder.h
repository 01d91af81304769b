#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/base/network.h"
#include "core/map/map_cache.h"

namespace cr::membership::etcd {

// Lets clients read a former leader's last map while etcd is down, and defers all other requests.
//
// A manager cannot tell an outage of etcd from its own isolation, but the servers can: they stay
// with a leader if they reach one. So a read is answered only after every server that was up has
// tried to register here again, with no newer map. This check misses only a leader that no server
// can reach.
class OutageResponder {
 public:
  OutageResponder(Network& network, const ClusterMap& map);

  // Notes a server's kRegister frame. The caller must then disconnect that server.
  void OnServer(const Frame& frame, Duration now);
  // Whether every server has tried to register lately. If not, clients must be disconnected.
  bool Current(Duration now) const;

  // Returns false if the peer must be disconnected. `outage` describes the fault.
  bool OnClient(ConnectionId connection, const Frame& frame, const std::string& outage,
                Duration now);
  bool Serves(ConnectionId connection) const { return clients_.contains(connection); }
  void OnGone(ConnectionId connection);
  void OnTurnEnd();

 private:
  struct Answer {
    ConnectionId connection;
    Duration asked;
    std::string response;
  };

  bool OnRequest(ConnectionId connection, const Frame& frame, const std::string& outage,
                 Duration now);
  void Send(ConnectionId connection, FrameType type, std::string header);

  Network& network_;
  MapCache cache_;
  std::map<DiskId, Duration> seen_;      // When each server that was up last tried to register.
  Duration all_seen_ = Duration::min();  // The earliest of those times.
  bool superseded_ = false;
  std::set<ConnectionId> clients_;
  std::vector<Answer> answers_;  // These wait until every server has been seen again.
};

}  // namespace cr::membership::etcd
