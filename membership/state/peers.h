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
    kStranger,  // Has not said what it is.
    kClient,
    kLane,
    kParked,  // A lane, while the manager recovers.
  };
  struct Peer {
    Role role = Role::kStranger;
    MapVersion has{};
    Duration heard{};
    std::size_t unanswered = 0;  // Requests.
  };

  Peers(Network& network, const MapCache& published) : network_(network), published_(published) {}

  void Add(ConnectionId connection, Duration now) { peers_[connection].heard = now; }
  Peer* Find(ConnectionId connection);
  // Gives it a role, and the maps after the one that it `has`.
  void Admit(ConnectionId connection, Role role, MapVersion has);

  // Names the published map. Does nothing if the connection is gone.
  void Send(ConnectionId connection, FrameType type, std::string header);
  void SendMapSince(ConnectionId connection, MapVersion has);
  void SendNewMap();

  // Whether so much waits to be sent to it that it must have stopped reading.
  bool Clogged(ConnectionId connection) const;
  // Whether it has yet to read something large, such as a map.
  bool Behind(ConnectionId connection) const;
  // Those that are clogged, and clients and strangers that have long been silent. The Roster
  // watches the silence of lanes.
  std::vector<ConnectionId> Idlers(Duration now) const;

  // For a connection that has closed.
  void Forget(ConnectionId connection) { peers_.erase(connection); }
  // Says why, and closes.
  void Dismiss(ConnectionId connection, const Status& reason);
  void DismissAll(const Status& reason);

 private:
  Network& network_;
  const MapCache& published_;
  std::map<ConnectionId, Peer> peers_;
};

}  // namespace cr::membership
