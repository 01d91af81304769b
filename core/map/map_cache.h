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

  // Behaves as ApplyUpdate does, and remembers the difference.
  Result<MapChanges> Apply(const Bytes& update);

  // Brings a peer from `have` to this map, by differences if they are cached, else by a full map.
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
