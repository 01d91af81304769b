#pragma once

#include <deque>
#include <map>

#include "core/map/map_cache.h"

namespace cr {

// Stands between a server's or a client's connections and its logic, and keeps two rules: a node
// that is behind catches up before it acts on a frame, and it serves any map that it has named. So
// a map spreads even if the manager died after giving it to one peer, unless that peer is
// read-only.
class MapFollower {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    virtual void OnMap(const MapChanges& changes, const Bytes& update) = 0;
    // Frames arrive in their connection's order, each only once the map is as new as the version
    // that the frame names. No frame is a MapUpdate, a MapRequest or a Goodbye.
    virtual void OnCurrentFrame(ConnectionId connection, Frame frame) = 0;
    // The peer said Goodbye, or broke the protocol. The connection is closed and forgotten.
    virtual void OnPeerGone(ConnectionId connection, const Status& reason) = 0;
    // Whether a peer that is not the manager may bring a newer map made by that ManagerRun.
    virtual bool TakesFromPeers(std::uint64_t /*run*/) const { return true; }
  };

  MapFollower(Network& network, Owner& owner, MapCache cache = {})
      : network_(network), owner_(owner), cache_(std::move(cache)) {}

  const ClusterMap& map() const { return cache_.map(); }

  // The node must pass every frame here. Its first map is accepted only from its manager.
  void OnFrame(ConnectionId connection, Frame frame, bool from_manager);
  // The node must call this for every connection that ends. The Owner's methods may call it.
  void Forget(ConnectionId connection) { held_.erase(connection); }

 private:
  struct Held {
    std::deque<Frame> frames;
    std::size_t bytes = 0;
    bool asked = false;
  };

  void OnPeerUpdate(ConnectionId connection, const Frame& frame);
  void OnUpdate(ConnectionId connection, const Frame& frame);
  void Hold(ConnectionId connection, Frame frame);
  void Release();
  void Ask(ConnectionId connection);
  void Drop(ConnectionId connection, const Status& reason);

  Network& network_;
  Owner& owner_;
  MapCache cache_;
  std::map<ConnectionId, Held> held_;
};

// Returns the error with which a server refuses a peer whose map has another history.
Status ForeignMap();

// Sends the reason to the peer, and closes the connection.
void SayGoodbye(Network& network, ConnectionId connection, const Status& reason);

}  // namespace cr
