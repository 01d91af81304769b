#pragma once

#include "server/frontend/lane_stats.h"
#include "server/lane/arc_table.h"

namespace cr::server {

// Returns the statistics that come from a lane's arcs and its request counters.
LaneStats CollectArcStats(const ArcTable& arcs, const ArcContext& context);

// Whether this start of the server is in sync in each of the lane's chains whose target lists it.
bool InSyncWherePlaced(const ArcContext& context, std::uint32_t lane);

}  // namespace cr::server
