#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/base/network.h"
#include "core/map/map_cache.h"

namespace cr::membership {

// The manager's open connections. Keeps every client and lane up to date with the published map.
class Peers {
 public:
  enum class Role : std::uint8_t {
    kUnidentified,  // The peer has not yet said what it is.
    kClient,
    kLane,
    kAwaitingRecovery,  // The peer is a lane that waits for the manager's recovery to end.
  };
  struct Peer {
    Role role = Role::kUnidentified;
    MapVersion has{};
    Duration heard{};
    std::size_t unanswered = 0;  // The number of requests that await a reply.
  };

  Peers(Network& network, const MapCache& published) : network_(network), published_(published) {}

  void Add(ConnectionId connection, Duration now) { peers_[connection].heard = now; }
  Peer* Find(ConnectionId connection);
  // Gives the peer a role, and sends it the maps after the version that it `has`.
  void Admit(ConnectionId connection, Role role, MapVersion has);

  // Sends a frame under the published map's version. Does nothing if the connection is gone.
  void Send(ConnectionId connection, FrameType type, std::string header);
  void SendMapSince(ConnectionId connection, MapVersion has);
  void SendNewMap();

  // Whether the peer's backlog is so large that it must have stopped reading.
  bool StoppedReading(ConnectionId connection) const;
  // Whether the peer has yet to read something large, such as a map.
  bool Behind(ConnectionId connection) const;
  // Returns the peers that have stopped reading, and those other than lanes that have long been
  // silent. The ServerRegistry times out silent lanes.
  std::vector<ConnectionId> Unresponsive(Duration now) const;

  // Removes a connection that has closed.
  void Forget(ConnectionId connection) { peers_.erase(connection); }
  // Tells the peer the reason, and closes the connection.
  void Dismiss(ConnectionId connection, const Status& reason);
  void DismissAll(const Status& reason);

 private:
  Network& network_;
  const MapCache& published_;
  std::map<ConnectionId, Peer> peers_;
};

}  // namespace cr::membership
