#pragma once

#include <string>
#include <vector>

#include "core/map/cluster_map.h"

// Every server that the map lists has the updater of every table. These two keep that true.
namespace cr::membership {

// For a new table.
Status CheckServersHave(const ClusterMap& map, const UpdaterSpec& updater);
// For a server that registers. `updaters` are its plugins', sorted.
Status CheckServes(const ClusterMap& map, const std::vector<std::string>& updaters);

}  // namespace cr::membership
