#pragma once

#include <string>

#include "core/map/cluster_map.h"

// What a map says about why something is stuck, in words.
namespace cr::worker {

std::string NameOf(const ClusterMap& map, ServerId server);
std::string NameOf(const ClusterMap& map, SessionId worker);

// Why an arc cannot commit, and which servers it lacks. Empty if it has a head and enough copies.
std::string ChainTrouble(const ClusterMap& map, ArcId arc);

std::string LacksVerbs(const ClusterMap& map, ServerId server);

}  // namespace cr::worker
