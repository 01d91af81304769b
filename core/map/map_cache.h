#pragma once

#include <deque>
#include <vector>

#include "core/base/network.h"
#include "core/map/map_codec.h"

namespace cr {

// The newest map that a node has, with the last few differences, so that it can serve the map to
// peers that are behind.
class MapCache {
 public:
  const ClusterMap& map() const { return map_; }

  // As ApplyUpdate.
  Result<MapChanges> Apply(const Bytes& update);

  // Sends the updates that bring a peer from `have` to this map: differences, or else all of it.
  void SendSince(MapVersion have, ConnectionId connection, Network& network) const;

 private:
  struct Step {
    MapVersion from;
    MapVersion to;
    Bytes update;
  };

  ClusterMap map_;
  std::deque<Step> steps_;
  std::size_t step_bytes_ = 0;
};

}  // namespace cr
