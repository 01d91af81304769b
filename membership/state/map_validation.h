#pragma once

#include "core/base/status.h"
#include "core/map/cluster_map.h"

namespace cr::membership {

// Checks that a manager can continue from a map that it has read from its store or taken from a
// server. ApplyUpdate checks only what following a map needs; changing one needs more.
Status CheckAdoptable(const ClusterMap& map);

}  // namespace cr::membership
