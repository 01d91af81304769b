#pragma once

#include <string_view>

#include "core/base/network.h"
#include "core/map/cluster_map.h"

namespace cr::server {

// Who has connected to a lane.
struct Caller {
  ServerId server{};  // A client has none.
  std::uint32_t lane = 0;
  bool lacks_map = false;  // A client was given this server's address in place of the manager's.
};

// Checks the first frame of an accepted connection, at server `self`, which listens at `address`.
// Refuses a caller of another cluster, one whose map came from a copy of the manager, and a server
// that meant to reach another server.
Result<Caller> CheckHello(const Frame& frame, const ClusterMap& map, ServerId self,
                          std::string_view address);

// Returns the error for a caller that took the server at `address` for a manager.
Status NotAManager(std::string_view address);

}  // namespace cr::server
