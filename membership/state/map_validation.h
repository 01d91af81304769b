#pragma once

#include "core/base/status.h"
#include "core/map/cluster_map.h"

namespace cr::membership {

// Whether a manager can go on from a map that it has read from its store or taken from a server.
// ApplyUpdate has checked what it takes to follow a map; this is what it takes to change one.
Status CheckAdoptable(const ClusterMap& map);

}  // namespace cr::membership
