#pragma once

#include <string_view>

#include "core/map/cluster_map.h"

// What a server does for a client that was given its address in place of the manager's. That is
// enough for the client to open tables and read them while the manager is down.
namespace cr::server {

void SendFullMap(ConnectionId client, const ClusterMap& map, Network& network);

// Answers a Request, as core/proto/manager.proto says. An error means that it is malformed.
Status AnswerForManager(ConnectionId client, const Frame& frame, const ClusterMap& map,
                        std::string_view address, Network& network);

}  // namespace cr::server
