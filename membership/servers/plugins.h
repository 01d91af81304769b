#pragma once

#include <string>
#include <vector>

#include "core/map/cluster_map.h"

// Invariant: every server that the map lists has the updater of every table. These two checks
// maintain it.
namespace cr::membership {

// Refuses a new table whose updater some server lacks.
Status CheckServersHave(const ClusterMap& map, const UpdaterSpec& updater);
// Refuses a registering server that lacks some table's updater. `updaters` are those of its
// plugins, sorted.
Status CheckServes(const ClusterMap& map, const std::vector<std::string>& updaters);

}  // namespace cr::membership
