#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/base/network.h"
#include "core/map/map_cache.h"

namespace cr::membership::etcd {

// Lets clients read a former leader's last map while etcd is down, and puts off all else.
//
// A manager cannot tell that outage from its own isolation, but the servers can: they stay with a
// leader if they reach one. So a read is answered once every server that was up has come round
// again, with no newer map, still looking. Only a leader that no server reaches escapes this.
class Caretaker {
 public:
  Caretaker(Network& network, const ClusterMap& map);

  // For a kRegister frame, whose sender is then to be sent away.
  void OnServer(const Frame& frame, Duration now);
  // Whether every server has come by lately. If not, clients are to be sent away.
  bool Current(Duration now) const;

  // False if the peer is to be sent away. `outage` says in words what is wrong.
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
  std::map<DiskId, Duration> seen_;      // Every server that was up.
  Duration all_seen_ = Duration::min();  // The earliest of those times.
  bool superseded_ = false;
  std::set<ConnectionId> clients_;
  std::vector<Answer> answers_;  // They wait for the servers to come round.
};

}  // namespace cr::membership::etcd
